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
--   verdict   for its limits, as `judge` takes it. With none, its permit may be left to a hand-over that is on its way.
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
--@include budget
--@include chunks
--@include edges
--@include ending
--@include invalidation
--@include settling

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

bound = math.min(tonumber(bound), a.reach and whole(exec('HGET', a.name, 'bound')) or NEVER) -- see hold_users_to
local flags, fresh, is_stream = taint == '1' and 't' or '', 0, whole(chunks) and chunks ~= ''
if taint == '2' or edges > 0 and not a.invalid and has_lost_edges() then a.invalid, a.outdated = '1', '0' end
-- Readers take a list that is there for the whole stream.
if is_stream and kind == 'value' and exec('LLEN', CHUNKS .. id) ~= tonumber(chunks) then exec('UNLINK', CHUNKS .. id) end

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
  settle_edges(a, known and (stores or a.refresh), goes)
  if is_group(key) then fresh = bound end -- for its items
elseif (kind == 'error' or kind == 'timeout') and not a.invalid then
  -- A waiter may store a fallback, which then rests on the same reads.
  fresh = bound
  if known then exec('DEL', STRIKES .. key) end
  settle_edges(a, false, nil, true)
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
  if (verdict or '') ~= '' and p.token == claim_of(a) then judge(p, verdict) end
  review(p)
end
serve_lines()
return reply
