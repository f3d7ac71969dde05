-- running -> resolved, or absent: the holder reports that the resolver has ended.
--
-- ARGV: key, attempt id, the holder's token and inbox,
--   kind      value, error, timeout, interrupted, or void (the resolver never ran: waiters start over)
--   payload   the value or the error
--   ttl; bound (when the first of its dependencies expires); window (how long to keep it once stale)
--   flags     t computed after a CycleError   m the mark of once=True stays
-- Replies: {'finished', NOW, OUTCOME}; when fenced or sent twice, what check.lua replies

local key, id, token, inbox, kind, payload, ttl, bound, window, given = unpack(ARGV, 1, 10)
local a = load(key)
if not a or a.id ~= id or a.token ~= token then
  -- The join that this report takes back may still be on its way.
  if kind == 'void' then
    redis.call('SET', P .. 'o:' .. id, outcome({id = id, key = key}, kind, '', 0), 'PX', LINGER, 'NX')
  end
  return ended(key, id)
end

if string.find(given, 'm') then insist() else redis.call('DEL', P .. 'm:' .. key) end
local tainted = string.find(given, 't')
local flags, fresh = tainted and 't' or '', 0

-- Turns what the attempt read into the edges of its value.
local function settle_edges(replace)
  local uses, reads = P .. 'd:' .. key, a.linked and redis.call('SMEMBERS', P .. 'p:' .. key) or {}
  local before = replace and redis.call('HKEYS', uses) or {}
  if #before > 0 then -- the old value's edges now serve only those that were built on it
    local last = redis.call('ZRANGE', P .. 'u:' .. key, -1, -1, 'WITHSCORES')[2] or 0
    redis.call('DEL', uses)
    for _, dependency in ipairs(before) do
      if dependency ~= '' then
        redis.call('ZADD', P .. 'u:' .. dependency, last, 'v' .. key)
        retime(dependency)
      end
    end
  end
  if #reads == 0 then return end
  for _, dependency in ipairs(reads) do redis.call('HSET', uses, dependency, '1') end
  redis.call('HSET', uses, '', '-1')
  retime(key)
end

if kind == 'value' and not a.invalid then
  local own = after(tonumber(ttl))
  fresh = math.min(own, tonumber(bound))
  local stores = fresh > now and not tainted
  local _, old_fresh = stored_header(key)
  -- What a refresh replaces goes, even where the new value cannot be stored.
  if a.refresh and old_fresh then
    redis.call('UNLINK', P .. 'v:' .. key)
    if detach(key) then flags = flags .. 'c' end
  end
  if old_fresh then evict({key}) end
  if stores then
    local goes = math.min(fresh + window, NEVER)
    local record = string.format('R1%s%013.0f%013.0f%013.0f', fresh < own and 'd' or 'e', now, fresh, goes) .. payload
    if goes < NEVER then
      redis.call('SET', P .. 'v:' .. key, record, 'PXAT', int(goes))
    else
      redis.call('SET', P .. 'v:' .. key, record)
    end
    flags = flags .. 's'
  end
  settle_edges(stores or a.refresh)
end

if now >= a.deadline and kind ~= 'void' then kind = 'timeout' end
return {'finished', now, conclude(a, kind, flags, fresh, (kind == 'value' or kind == 'error') and payload or nil, inbox)}
