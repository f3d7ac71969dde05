-- running -> resolved, or absent: the holder reports that the resolver has ended.
--
-- ARGV: key, attempt id, the holder's token and inbox,
--   kind      value, error, timeout, interrupted, or void (the resolver never ran: waiters start over)
--   payload   the value or the error
--   ttl; bound (when the first of its dependencies expires); window (how long to keep it once stale)
--   taint     1 if it was computed after a CycleError, 2 if from something outdated
--   keeps_mark    1 if the mark of once=True stays; -1 if the resolver never began, so that not even a cancel keeps it
-- and, where any of them applies:
--   chunks    how many its generator yielded
--   verdict   for its limits, as `judge` takes it
--   edges     how many keys and tags it has used. A failover may have kept the attempt and lost some of those.
-- Replies: {'stored', NOW, until when it is FRESH} in the common case, or {'finished', OUTCOME};
--   for a holder that has been declared lost, or sent twice, what check.lua replies

--@include attempts
--@include base
--@include outcomes
--@include records

local key, id, token, inbox, kind, payload, ttl, bound, window, taint, keeps_mark, chunks, verdict = unpack(ARGV)
local edges = tonumber(ARGV[14]) or 0

local a = load(key, not chunks and FOR_ITS_HOLDER)
if not a or a.id ~= id or a.token ~= token then
  -- The join that this report takes back may still be on its way.
  if kind == 'void' then
    exec('SET', OUTCOME .. id, outcome({id = id, key = key}, kind, '', 0), 'PX', LINGER, 'NX')
  end
  return ended(key, id)
end

-- A new value that is in time, and has nothing to do with other keys: the common case, quickly.
local known = exec('EXISTS', VALUE .. key, USES .. key, FAILURE .. key, STRIKES .. key) > 0
local own = after(tonumber(ttl))
if kind == 'value' and not (known or a.invalid or a.linked or a.submitted or a.reach or a.grace or chunks)
    and edges == 0 and taint == '0' and now < a.deadline and now < own and own <= tonumber(bound) then
  free(a, MARK .. key)
  store_value(key, payload, own, math.min(own + window, NEVER), 'e')
  tell_waiters(a, kind, 's', own, payload, inbox)
  return {'stored', now, own}
end

-- All other cases. Their helpers are not even defined until here.
--@include chunks
--@include edges
--@include ending
--@include invalidation

local FEW, MOST_KEPT = 200, 12000 -- users that are looked at; edges of earlier attempts
if a.invalid and not chunks then a = load(key) end -- with all its fields
if keeps_mark == '1' or keeps_mark == '0' and a.early then
  allow_when_full()
elseif exec('DEL', MARK .. key) == 1 then
  budget = budget + #reads_of(a) -- the sweep drops a value whose edges are in doubt, and this one must not run again
end

local function has_lost_edges()
  local missing = edges
  for _, read in ipairs(reads_of(a)) do
    if not is_stand_in(read) then missing = missing - 1 end -- of which the holder does not know
  end
  return missing > 0
end

bound = math.min(tonumber(bound), a.reach and whole(exec('HGET', a.name, 'bound')) or NEVER) -- see settle_edges
local flags, fresh, is_stream = taint == '1' and 't' or '', 0, whole(chunks) and chunks ~= ''
if taint == '2' or edges > 0 and not a.invalid and has_lost_edges() then a.invalid, a.outdated = '1', '0' end
-- Readers take a list that is there for the whole stream.
if is_stream and kind == 'value' and exec('LLEN', CHUNKS .. id) ~= tonumber(chunks) then exec('UNLINK', CHUNKS .. id) end

local function without(list, others)
  local is_other, rest = {}, {}
  for _, each in ipairs(others) do is_other[each] = true end
  for _, each in ipairs(list) do
    if not is_other[each] then rest[#rest + 1] = each end
  end
  return rest
end

-- Turns what the attempt read into the edges of the key. With no value stored, they serve only its waiters.
-- So those of a failure stay beside the next value's, for a waiter that has gone on and is yet to store its own.
-- They go with that value, which therefore bounds the waiter's.
local function settle_edges(replace, goes, is_failure)
  local uses, reads = USES .. key, reads_of(a)
  local was = (replace or #reads > 0) and tonumber(exec('HGET', uses, ''))
  if not was and #reads == 0 then return end
  local used, before = last_use(key), {}
  -- Edges stay for those built on the old value. If some are still to be written or prolonged, so must their list.
  local unfinished = was and used > 0 and (exec('EXISTS', RELINKS .. key) == 1 or exec('ZREM', FRAIL, key) == 1)
  local follows_failure = was and used > 0 and exec('HGET', uses, OF_A_FAILURE)
  local adds = was and (not replace or follows_failure)
  if unfinished then
    frail(key, was)
  elseif was and not adds then
    if used == 0 then before = exec('HKEYS', uses) end
    exec('UNLINK', uses)
  end
  if (#reads > 0 or adds) and (goes or used > 0) then
    local whole_until = math.min(a.expires, a.reach or NEVER, adds and was or NEVER)
    if was and exec('HLEN', uses) > MOST_KEPT then
      exec('UNLINK', uses)
      note_uses(key, {ANYTHING, follows_failure and OF_A_FAILURE or nil})
    end
    if is_failure then note_uses(key, {OF_A_FAILURE}) elseif goes and was then exec('HDEL', uses, OF_A_FAILURE) end
    if fit_budget(reads) then
      before = before[1] and without(before, reads) or before
      note_uses(key, reads)
    else
      note_uses(key, {UNLISTED})
      leave_edges('u', key, reads, whole_until)
      if goes then a.reads = {} end
    end
    local last = math.max(goes or used, select(3, stored_header(key)) or 0, math.min(used, was or 0))
    set_uses_time(key, last, whole_until)
    local users = goes and used > 0 and exec('ZRANGE', USERS .. key, 0, FEW) or {}
    for _, member in ipairs(users) do
      local user = string.sub(member, 1, 1) == 'a' and load(string.sub(member, 2))
      if user then limit_reach(user, goes) end
      if user and follows_failure then exec('HSET', user.name, 'bound', int(tonumber(user.reach) or NEVER)) end
    end
    if #users > FEW and last < NEVER then frail(key, last) end
  end
  time_edges('v', key, before, 0)
  retime_above()
end

if kind == 'value' and not a.invalid then
  fresh = math.min(own, bound)
  local stores = fresh > now and taint == '0'
  local old_fresh = known and select(2, stored_header(key))
  if known then exec('DEL', FAILURE .. key, STRIKES .. key) end
  -- What a refresh replaces goes, even where the new value cannot be stored.
  if a.refresh and old_fresh then
    exec('UNLINK', VALUE .. key, ORIGIN .. key)
    exec('ZREM', REACH, key)
    local detached = detach(key)
    if visit_unreachable(true) or detached then flags = flags .. 'c' end
  end
  if old_fresh then evict({key}) end
  local goes = stores and math.min(fresh + window, NEVER)
  if stores then
    store_value(key, payload, fresh, goes, fresh < own and 'd' or 'e')
    if is_stream then note_origin(key, id, goes) end
    flags = flags .. 's'
  end
  settle_edges(known and (stores or a.refresh), goes)
  if is_group(key) then fresh = bound end -- for its items
elseif (kind == 'error' or kind == 'timeout') and not a.invalid then
  -- A waiter may store a fallback, which then rests on the same reads.
  fresh = bound
  if known then exec('DEL', STRIKES .. key) end
  settle_edges(false, nil, true)
end

if now >= a.deadline and kind ~= 'void' then kind = 'timeout' end
local permit_id = a.permit
a.permit = nil -- it is seen to here, not left for the agenda
local reply = {'finished', conclude(a, kind, flags, fresh, (kind == 'value' or kind == 'error') and payload or nil, inbox)}
if not permit_id then return reply end

--@include lines
--@include permits
--@include reviews

local p = permit(permit_id)
if p then
  if verdict ~= '' and p.token == claim_of(a) then judge(p, verdict) end
  review(p)
end
serve_lines()
return reply
