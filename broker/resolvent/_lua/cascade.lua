-- Does a bounded share of the cascade's work list. Any process may send it, at any time.
-- An item is "x:N", a set of dependents, or "CURSOR PATTERN", a scan for the keys of one resolver.
--
-- Reply: the length of the work list

local budget, keys = 400, {}
local list = P .. 'cascade'

local function drop(key)
  budget = budget - invalidate(key)
  keys[#keys + 1] = key
end

redis.call('ZREMRANGEBYSCORE', P .. 'attempts', '-inf', int(now)) -- those that nobody asked about again
while budget > 0 do
  local item = redis.call('LINDEX', list, 0)
  if not item then break end
  local cursor, pattern = string.match(item, '^(%d+) (.*)$')
  local done
  if cursor then
    local page = redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', 250)
    for _, name in ipairs(page[2]) do drop(string.sub(name, #P + 3)) end
    done = tostring(page[1]) == '0'
    if not done then redis.call('LSET', list, 0, page[1] .. ' ' .. pattern) end
    budget = budget - 20
  else
    local member, goes = unpack(redis.call('ZPOPMIN', P .. item))
    done = not member
    if member and tonumber(goes) > now then drop(string.sub(member, 2)) end
    budget = budget - 1
  end
  if done then redis.call('LPOP', list) end
end
evict(keys)
return redis.call('LLEN', list)
