-- Whose turn it is. Permits that need the same allowances and are of one group form a lane, of which only the first
-- matters. A lane stands in the line of an allowance that holds it up. So no step costs more for a longer wait.

--@include agenda
--@include allowances
--@include attempts
--@include base
--@include budget
--@include fence
--@include jobs
--@include liveness
--@include permits

local INVITATION = 2000 -- how long the first one is kept open; twice as long after each that was missed
local PATIENT_MOVES = 4 -- from line to line, after which a lane keeps its place in both
local STEP = 8 -- of the budget

local examine

-- The key's attempt, as `current` gives it. Its many helpers are not even defined until one is in doubt.
local function examined(key)
  local a = load(key)
  if not a or a.holder and now < a.deadline and not (a.grace or a.suspect or silent(a)) then return a end
  if not examine then
    --@include verdict
    examine = surviving
  end
  return examine(a)
end

-- Its first member that is still under way.
local function first_member(p)
  for at, id, key in string.gmatch(p.members, '()(%w+) ([^\n]*)') do
    budget = budget - 2
    local a = not concluded[id] and (budget > 0 and examined or load)(key)
    if a and a.id == id and a.permit == p.id and (claim_of(a) == p.token or not is_running(p)) then
      if at > 1 then note(p, 'members', string.sub(p.members, at)) end
      return a
    end
  end
end

local function is_behind(p, need, turn)
  local w = allowance(need.name)
  if w.is_gate or w.waiting == 0 then return false end
  for _, kind in ipairs(p.nested and w.lent > 0 and {'n'} or {'n', 't'}) do
    local lane, its_turn = first_in(line_of(kind, need.name))
    if lane and lane ~= lane_of(p) and its_turn < turn then return true end
  end
end

-- The name of an allowance that holds `p` up, and until when; `here` if that is one of them.
local function obstacle(p, turn, here)
  local name, at
  for _, need in ipairs(p.needs) do
    if not name or need.name == here then
      local held_up = room_at(p, need) or is_behind(p, need, turn) and NEVER
      if held_up then name, at = need.name, held_up end
    end
  end
  return name, at
end

-- A share is reserved only for one that is likely to come for it. Other jobs go to the back, in the order of their turns.
local function wake(p, reserving)
  local a = first_member(p)
  if not a then return move(p, nil) end
  if p.state == 'returning' then
    move(p, 'held')
  elseif reserving and not a.suspect and exec('EXISTS', party_of(a)) == 0 then
    move(p, 'invited')
    note(p, 'invited_until', int(after(INVITATION * 2 ^ math.min(tonumber(p.missed) or 0, 5))))
    put_on_agenda('p' .. p.id, after(LOOK))
  else
    move(p, 'away')
  end
  for key in string.gmatch(p.members, '%w+ ([^\n]*)') do -- a submit's order, in case nobody comes
    budget = budget - 1
    exec('ZADD', DUE, 'XX', 'LT', int(after(INVITATION)), key)
  end
  if a.holder then
    redis.pcall('PUBLISH', INBOX .. a.holder, '!' .. p.id)
  elseif a.job and job_status(a) == PARKED_JOB then
    exec('HSET', job_name(a), 'status', 'queued')
    push_job(a.job, a, a.urgent or p.nested, p.state == 'invited' or not reserving)
  end
end

-- Wakes those that a pause or the breaker refuses, to be told so.
local function turn_away(w)
  local last = w.tripped > now and NEVER or w.paused > now and w.paused
  while last and budget > 0 do
    budget = budget - STEP
    local id = exec('ZRANGEBYSCORE', PARKED .. w.name, '-inf', int(last), 'LIMIT', 0, 1)[1]
    if not id then return end
    local p = permit(id)
    if p and p.state == 'parked' then wake(p, false) else exec('ZREM', PARKED .. w.name, id) end
  end
end

-- So that pause.lua finds a key's allowance whose line is to move when its limit is resumed.
local function note_paused(w)
  local name = PAUSED .. string.match(w.name, '^(.*)\t')
  if exec('ZADD', name, 'CH', int(w.paused), w.name) == 0 then return end
  exec('ZREMRANGEBYSCORE', name, '-inf', int(now))
  expire(name, tonumber(exec('ZRANGE', name, -1, -1, 'WITHSCORES')[2]))
end

-- For how long the cost of `p` takes up the allowance.
local function turn_at(p, w)
  for _, need in ipairs(p.needs) do
    if need.name == w.name and need.rate then return need.least / need.rate end
  end
  return 0
end

-- One step for the lane that is first in its line at allowance `w`. Returns whether that line is stuck.
local function serve_lane(w, lane, turn)
  local id = first_in(LANE .. lane)
  local p = id and permit(id)
  if not p then -- damage
    rearrange('ZREM', id and LANE .. lane or line_of(lane, w.name), id or lane)
    return false
  end
  local name, at = obstacle(p, turn, w.name)
  if name == w.name then
    if at < NEVER then put_on_agenda('a' .. name, at) end
    if w.paused > now and not w.is_gate then note_paused(w) end
    return true
  elseif name then
    if rearrange('ZADD', line_of(lane, name), int(turn), lane) == 1 then
      note(p, 'moves', int((tonumber(p.moves) or 0) + 1))
      stir(name)
    end
    -- Two busy allowances might never have room at once. It does not wait here for a lender, though, which may be
    -- waiting for a lane behind it; nor for a time that is known to be longer than a turn here.
    local insists = (tonumber(p.moves) or 0) > PATIENT_MOVES and allowance(name).lent == 0
      and (at == NEVER or at < now + INVITATION + turn_at(p, w))
    if insists then put_on_agenda('a' .. w.name, after(LOOK)) else rearrange('ZREM', line_of(lane, w.name), lane) end
    return insists
  end
  if p.grouped then w.rotates = after(60000) end
  if p.on_its_turn then p.on_its_turn() else wake(p, true) end
  local _, arrival = first_in(LANE .. lane)
  if arrival then
    leave_lines(p, lane)
    local next_turn = find(lane, '^r') and 0 or w.rotates > now and next_fence() or int(arrival)
    rearrange('ZADD', line_of(lane, w.name), next_turn, lane)
  end
  return false
end

local function serve(w)
  turn_away(w)
  local stuck = {}
  while w.waiting > 0 do
    if budget <= 0 then return put_on_agenda('a' .. w.name, now) end
    budget = budget - STEP
    local kind, lane, turn
    for _, each in ipairs({'n', 't'}) do
      local its_lane, its_turn = first_in(line_of(each, w.name))
      if its_lane and not stuck[each] and (not lane or its_turn < turn) then kind, lane, turn = each, its_lane, its_turn end
    end
    if not lane then return end
    stuck[kind] = serve_lane(w, lane, turn)
  end
end

-- Call it last in any script that has changed a permit or an allowance.
local function serve_lines()
  while #stirred > 0 do
    local name = table.remove(stirred, 1)
    stirred[name] = nil
    if allowance(name).waiting > 0 then serve(allowance(name)) end
  end
  save_allowances()
end
