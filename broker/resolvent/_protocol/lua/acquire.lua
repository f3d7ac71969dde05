-- A holder asks for the permit of a run, before its resolver begins. It asks again when it is woken, and as the
-- heartbeat of a parked run. A worker's attempts are parked without it: they go back to a job that is in no queue.
-- An heir asks in case its turn comes with the end of its `predecessor`, another local run of its process.
--
-- ARGV: an id for a new permit, a worker's token ('' for local attempts), needs (JSON, see helpers/allowances.lua),
--   the name of their lane, 1 if that is a group's, mark (as in join.lua), the lease while it is parked,
--   the predecessor's permit ('' for none), which ends here, and the verdict on its run, as `judge` takes it,
--   the holder's five terms, the id, data, description and time of such a job ('' if it is no worker's);
--   then a key and an id for each attempt
-- Replies: {'admitted', the PERMIT's id, for how long it was parked, the IDS of the attempts that are left}
--   {'parked'}  {'refused', LIMIT, for how long, WHY}  {'gone'} if none is this holder's any more

local new_id, token, needs, lane, grouped, mark, parked_lease, predecessor, verdict = unpack(ARGV, 1, 9)
local TERMS, job = 10, ARGV[15]

--@include agenda
--@include allowances
--@include attempts
--@include base
--@include permits
--@include wanting

-- And has handed its permit over, so that this is an old question which has been overtaken.
local function has_run(a) return a.permit and not (a.parked or a.queue or permit(a.permit)) end

allow_when_full()
local members, over, ids, lines, deadline, nested = {}, {}, {}, {}, 0, nil
for i = 19, #ARGV, 2 do
  local a = load(ARGV[i])
  if a and a.id == ARGV[i + 1] and a.holder and claim_of(a) == token and not (a.abandoned or has_run(a)) then
    local own = a.permit and permit(a.permit)
    local admitted = own and is_running(own) and own.token == token
    if not admitted and (a.early or is_abandoned(a) or now >= a.deadline) then
      over[#over + 1] = a
    else
      members[#members + 1], ids[#ids + 1], lines[#lines + 1] = a, a.id, a.id .. ' ' .. a.key
      deadline = math.max(deadline, a.deadline)
      nested = nested or a.backed or not a.known and a.depth ~= '1' -- release 0.1.0 backs nothing
    end
  end
end
local first = members[1]
local p = first and first.permit and permit(first.permit)
if first then exec('DEL', party_of(first)) end
local sent_twice = p and is_running(p) and p.token == token

-- An invitation stands for these very needs; and a parked permit keeps its place.
local known = p and not is_running(p) and p.lane == lane and p.asked == needs

local function note_members()
  note(p, 'members', table.concat(lines, '\n'))
  note(p, 'token', token)
  if nested and not p.nested and p.state ~= 'parked' then note(p, 'nested', '1') end
end

local function invitation_holds()
  for _, need in ipairs(p.needs) do
    local w = allowance(need.name)
    if w.paused > now or w.tripped > 0 and w.probe ~= '' and w.probe ~= p.id and w.lent == 0 then return false end
  end
  return true
end

local function start()
  for _, need in ipairs(p.needs) do
    local w = allowance(need.name)
    if need.rate then
      w.debt, w.rate = (p.state == 'invited' and w.debt or math.max(w.debt, 0)) + need.cost, need.rate
      w.at, w.charged = now, w.charged + need.cost
      exec('HSET', PERMIT .. p.id, 'charged ' .. need.name, format('%.15g', w.charged))
    end
  end
  move(p, 'held')
  put_on_agenda('p' .. p.id, after(LOOK))
  for _, a in ipairs(members) do
    hold(a, a.holder, a.token, TERMS, 'permit', p.id)
    exec('HDEL', a.name, 'parked', 'suspect')
    if mark ~= '0' then leave_mark(a.key, a.id, tonumber(mark)) end
    if a.submitted then exec('ZADD', DUE, 'XX', 'LT', int(now + 1000), a.key) end
  end
  return {'admitted', p.id, now - (tonumber(p.since) or now), ids}
end

-- An invitation is taken up, which moves no line unless there is a rate: the common case, quickly.
if known and p.state == 'invited' and predecessor == '' and not (over[1] or has_rate(p) or refusal(p))
    and invitation_holds() then
  note_members()
  local reply = start()
  save_allowances()
  return reply
end

-- All other cases. Their helpers are not even defined until here.
--@include jobs
--@include lines

local handed_on = predecessor ~= '' and permit(predecessor)
if handed_on then
  if verdict ~= '' and first_member(handed_on) then judge(handed_on, verdict) end
  move(handed_on, nil)
end

-- An heir whose turn has come with that needs no invitation.
if predecessor ~= '' and known and p.state == 'parked' and not over[1] then
  note_members()
  local reply = {'parked'}
  p.on_its_turn = function() reply = start() end
  serve_lines()
  return reply
end

local function new_permit()
  if p and not is_running(p) then move(p, nil) end
  p = {id = new_id, needs = cjson.decode(needs), lane = lane, arrival = first.fence, deadline = deadline}
  permits[new_id] = p
  exec('HSET', PERMIT .. p.id, 'needs', needs, 'lane', lane, 'arrival', p.arrival, 'deadline', int(deadline))
  if grouped == '1' then note(p, 'grouped', '1') end
  for _, need in ipairs(p.needs) do allowance(need.name).numbers = need.numbers or '' end
end

local function may_start()
  if p.state == 'parked' then return false end
  if p.state == 'invited' then return invitation_holds() end
  local _, earliest = first_in(LANE .. lane_of(p))
  return (not earliest or tonumber(p.arrival) < earliest) and not obstacle(p, tonumber(p.arrival))
end

local function park_job()
  local name, expires = RQ .. RQ_JOB .. job, 0
  for _, a in ipairs(members) do
    hand_back(a, 'permit', p.id, 'parked', 'job', 'job', job, 'home', job .. ' ' .. RQ)
    expires = math.max(expires, a.expires)
  end
  if p.job and exec('HGET', RQ .. RQ_JOB .. p.job, 'status') == PARKED_JOB then exec('DEL', RQ .. RQ_JOB .. p.job) end
  note(p, 'job', job)
  write_job(job, first.queue, PARKED_JOB, unpack(ARGV, 16, 18))
  exec('HSET', name, 'attempts', #members)
  expire(name, expires)
end

-- Nothing is likely to happen to a submitted attempt until it is woken, which brings the look forward again.
local function look_much_later(a)
  if a.submitted then exec('ZADD', DUE, 'XX', int(math.min(after(LONGEST_PAUSE), a.deadline, a.expires)), a.key) end
end

local function park()
  if job ~= '' then
    park_job()
  else
    ARGV[TERMS + 3] = parked_lease
    for _, a in ipairs(members) do
      hold(a, a.holder, a.token, TERMS, 'permit', p.id, 'parked', a.token)
      exec('HDEL', a.name, 'suspect')
      if mark ~= '0' then remove_mark(a) end
    end
  end
  if not p.since then note(p, 'since', int(now)) end
  if p.state ~= 'parked' then
    move(p, 'parked')
    for _, a in ipairs(members) do look_much_later(a) end
  end
  put_on_agenda('p' .. p.id, math.min(first.deadline, first.expires) + 1)
  return {'parked'}
end

local function decide()
  if not known then new_permit() end
  note_members()
  local limit, lasts, why = refusal(p)
  if limit then move(p, nil) end
  return limit and {'refused', limit, lasts, why} or may_start() and start() or park()
end

if over[1] then
  --@include ending
  for _, a in ipairs(over) do -- it never began, so it leaves no mark
    remove_mark(a)
    a.parked = a.token
    if a.early or now >= a.deadline then conclude(a, 'timeout', '', 0) else cancel(a) end
  end
end
local reply = not first and {'gone'} or sent_twice and {'admitted', p.id, 0, ids} or decide()
serve_lines()
return reply
