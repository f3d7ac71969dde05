-- Reads a key's value, else joins its attempt, else starts one.
--
-- ARGV: key, the id a new attempt would get ('' if the caller can start none), the caller's inbox,
--   mode      get; serve (a get that starts no refresh of a stale value); refresh; look (never starts)
--   queue     '' to run in the caller's process; call and shape, for a worker
--   stale     for how long past its ttl a value may be served
--   timeout, mark (0 unless once=True) and depth of a new attempt
--   five words: the caller's terms as a holder; or, with a queue, the data and time of a job, as in enqueue.lua.
--             The job is only an offer, which spares the common miss a script. With no data, there is none.
-- and, where any of them applies:
--   discard   the first bytes of a record that the caller found corrupt
--   retries   of a submit's order, or 'own' if only the submitter can run it; '' for any other call.
--             ' again' follows where the submit has waited for an invalidated attempt to end
--   refusal   the error with which a worker of release 0.1.0 has refused this call
--   label     of a new attempt
--   wanting   "TOKEN STAYS GRACE" from a waiter whose resolver is cancelled when abandoned; see check.lua
--   stream    '+' for a stream, or the id in the cursor of a reader that resumes
--   parent, parent_id    the attempt that makes this call, if any
--   token     names its wait ('' for a caller that will not wait); binds: 1 if its value depends on this key
-- Replies: {'hit', NOW, RECORD, a stream's ORIGIN}  {'miss'}  a view, 'started' or 'joined'  {'ended', OUTCOME}
--   {'marked', ID}  {'cycle', PATH}  {'undecided'}  {'deep'}

--@include attempts
--@include base
--@include jobs
--@include starting
--@include view

local key, id, inbox, mode, queue, call, shape, stale, timeout, mark, depth = unpack(ARGV, 1, 11)
local TERMS, MAX_DEPTH = 12, 100

local function start()
  if queue ~= '' then
    return start_queued(queue, call, shape, mark, new_attempt(key, id, inbox, tonumber(timeout), depth))
  end
  local a = start_held(inbox, TERMS, new_attempt(key, id, inbox, tonumber(timeout), depth))
  if mark ~= '0' then leave_mark(key, id, tonumber(mark)) end
  return a
end

if #ARGV == 16 and mode == 'get' and depth == '1'
    and exec('EXISTS', VALUE .. key, ATTEMPT .. key, MARK .. key, OUTCOME .. id) == 0 then -- the common miss, quickly
  if queue == '' or ARGV[TERMS] == '' then return view('started', start(), '') end
  local job = 'resolvent-' .. int(now) .. '-' .. id
  local a = start_with_job(job, queue, call, shape, mark, new_attempt(key, id, inbox, tonumber(timeout), depth))
  write_job(job, queue, 'queued', ARGV[TERMS], key, ARGV[TERMS + 1], 'attempts', '1')
  expire(RQ .. RQ_JOB .. job, a.expires)
  push_job(job, a)
  return {'started', now, id, a.fence, a.deadline, a.deadline - now, job, '', 'queued'}
end

-- All other cases. Their helpers are not even defined until here.
--@include backing
--@include chunks
--@include cycles
--@include edges
--@include linking
--@include orders
--@include records
--@include verdict
--@include wanting

local discard, retries, refusal, label = ARGV[17] or '', ARGV[18] or '', ARGV[19] or '', ARGV[20] or ''
local waiter, stays, grace = string.match(ARGV[21] or '', '^(%w+) (%d+) (%d+)$')
local stream = (ARGV[22] or '') ~= '' and ARGV[22]
local resumed = stream ~= '+' and stream
local parent_key, parent_id, token, binds = unpack(ARGV, 23, 26)
local parent = parent_key and load(parent_key)
if parent and parent.id ~= parent_id then parent = nil end

-- Records that the parent reads this key and, given an attempt, that it waits for it. True if its value rests on it.
local function link(awaited)
  if not parent or concluded[parent.id] then return end
  if not parent.linked then set(parent, 'linked', '1') end
  local rests = binds == '1' and parent.key ~= key and not parent.early
  if rests then
    if note_use(parent, key) then last_use(key) end
    local goes = not awaited and exec('EXISTS', USES .. key) == 1 and select(3, stored_header(key))
    if goes then limit_reach(parent, goes) end
  end
  if awaited and token ~= '' then note_wait(parent, token, awaited) end
  return rests
end

local record, old = stored_record(key), false
if record and discard ~= '' and string.sub(record, 1, #discard) == discard then
  exec('DEL', VALUE .. key)
  record = false
end
local origin = record and stream and origin_of(key) or nil
-- Sent twice, it must tell of the attempt that it has started, whatever has been stored or submitted since.
local has_started = (record or retries ~= '') and id ~= '' and exec('HGET', ATTEMPT .. key, 'id') == id
if record and mode ~= 'refresh' and (not resumed or resumed == origin) then
  local _, fresh = header(record)
  old = fresh and now >= fresh and now < fresh + stale
  local serves = not fresh or now < fresh or old and (mode == 'look' or mode == 'serve' or id == '')
  if serves and not has_started then
    link()
    return {'hit', now, record, origin}
  end
end
if mode == 'look' then return {'miss'} end

-- The latest submit decides what the next attempt is, whichever process starts it. With its order gone, it has
-- been served, cancelled or given up.
local is_own = find(retries, '^own')
if find(retries, 'again$') and not has_started then
  local by, its_timeout = unpack(exec('HMGET', ORDER .. key, 'by', 'timeout'))
  if not whole(its_timeout) or is_own and by ~= inbox then return {'miss'} end
  timeout = its_timeout
end

local a = current(key)
if resumed then -- not from a stored value, so only while the attempt is the key's latest and was not invalidated
  if not is_latest(key, resumed) or a and a.id ~= resumed then return {'miss'} end
  if not a or a.invalid then
    local line = a and a.early or exec('GET', OUTCOME .. resumed) or ''
    local flags = string.match(line, '^%w+ %l+ %d+ %d+ (%S+)') or 'i'
    if find(flags, '[si]') and not find(flags, 'z') then return {'miss'} end
    if link() and exec('GET', LATEST .. key) == stand_in(resumed) then -- which has the edges of its chunks
      note_use(parent, stand_in(resumed))
      retime(stand_in(resumed), parent.expires)
      retime_above()
    end
    return {'ended', line}
  end
end
local verdict = (not a or a.id == id) and 'started' or 'joined' -- the same id: this script was sent twice
if not a then
  local sent_before, marked = unpack(exec('MGET', OUTCOME .. id, MARK .. key))
  local answer = sent_before and {'ended', sent_before} or marked and {'marked', marked}
    or id == '' and {'miss'} or tonumber(depth) > MAX_DEPTH and {'deep'}
  if answer and not old then return answer end
  a = not answer and start()
  if a and label ~= '' then set(a, 'label', label) end
  if a and grace and not old then set(a, 'grace', grace) end
  if a and refusal ~= '' then
    set(a, 'refusal', refusal)
    set(a, 'refused', '1')
  end
end

-- With no queue, only a holder of this release can start the next attempt, and it has only its own arguments.
-- Otherwise that is the submitter's own affair, and the order only sees to a failure being recorded if it has gone.
local facts = ''
if a and retries ~= '' then
  if queue ~= '' or not a.invalid or not is_own and a.known and not a.queue then facts = 'ordered' end
  if not has_started then
    place_order(a, 'retries', whole(retries) or 0, 'queue', queue, 'call', call, 'shape', shape, 'mark', mark,
      'timeout', timeout, 'label', label, 'own', facts == '' and '1' or '', 'by', inbox)
  end
end
if a and a.grace and not waiter then -- submitted, or joined by one that will not say when it leaves
  exec('DEL', WANTED .. a.id)
  set(a, 'grace', nil)
end
if old then
  link()
  if a and (verdict == 'started' or not a.holder) then return view(verdict, a, 'serves_old_value', record, origin) end
  return {'hit', now, record, origin}
end
-- A waiter that is also the holder does not look again: if it dies, so does the attempt.
if a.grace then want(a, waiter, verdict == 'started' and a.holder and NEVER or tonumber(stays)) end

if verdict == 'joined' then
  if parent and token ~= '' and now < a.deadline then
    local path, suspect = path_to(a, parent)
    if path then return suspect and {'undecided'} or {'cycle', path} end
  end
  if not find(a.inboxes, inbox, 1, true) then
    local inboxes = a.inboxes .. ' ' .. inbox
    if a.known == int(#a.inboxes) then set(a, 'known', int(#inboxes)) end
    set(a, 'inboxes', inboxes)
  end
end
if mode == 'refresh' and not a.refresh then set(a, 'refresh', '1') end
-- Nothing is known of a caller in another namespace.
if parent and (parent.permit or parent.backed) or not parent and depth ~= '1' then back(a) end
if parent_key then -- also for a parent that has been declared lost, and still fills a slot
  link(a)
  -- A dependency goes first, and may take a lent slot.
  if not a.urgent and (not a.holder or a.depth == '1') then
    set(a, 'urgent', '1')
    local status = a.job and not a.holder and not a.apart and job_status(a)
    if status and status ~= PARKED_JOB and exec('HSET', job_name(a), 'urgent', '1') == 1 then
      exec('RPUSH', URGENT .. a.queue, a.job)
    end
  end
end
return view(verdict, a, facts, verdict == 'started' and queue == '' and record)
