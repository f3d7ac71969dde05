-- Edges between a key and what it was computed from, and the cascade that follows them.
--
--   p:K   what K's attempt has read so far (a set)
--   d:K   what K's value was computed from (a hash; its field '' says how long these edges last)
--   u:K   who used K: "aK2" for K2's attempt, "vK2" for K2's value, scored by when that goes
--   cascade   the work list of invalidations under way; x:N is a u:K that is waiting on it

-- Makes the edges of `key` last as long as anything needs them: its value, or a dependent that
-- outlives that value (in flight, or in a stale window) and must still be reached from further up.
local function retime(key)
  local stack = {key}
  while #stack > 0 do
    local k = table.remove(stack)
    local users, uses = P .. 'u:' .. k, P .. 'd:' .. k
    redis.call('ZREMRANGEBYSCORE', users, '-inf', int(now))
    local last = tonumber(redis.call('ZRANGE', users, -1, -1, 'WITHSCORES')[2]) or 0
    if last > 0 then expire(users, last) end
    local was = tonumber(redis.call('HGET', uses, ''))
    if was then
      local _, _, goes = stored_header(k)
      last = math.max(last, goes or 0)
      if last ~= was then
        for _, dependency in ipairs(redis.call('HKEYS', uses)) do
          if dependency ~= '' then
            redis.call('ZADD', P .. 'u:' .. dependency, int(last), 'v' .. k)
            stack[#stack + 1] = dependency
          end
        end
        redis.call('HSET', uses, '', int(last))
        expire(uses, last)
      end
    end
  end
end

-- Gives the edges of attempt `a` this expiry; 0 removes them. Returns the keys it has read.
local function time_reads(a, expires)
  local reads = redis.call('SMEMBERS', P .. 'p:' .. a.key)
  for _, dependency in ipairs(reads) do
    redis.call('ZADD', P .. 'u:' .. dependency, int(expires), 'a' .. a.key)
    retime(dependency)
  end
  expire(P .. 'p:' .. a.key, expires)
  expire(P .. 'w:' .. a.key, expires)
  return reads
end

local function evict(keys)
  if #keys > 0 then redis.pcall('PUBLISH', P .. 'evictions', table.concat(keys, '\n')) end
end

-- Hands the dependents of `key` to the cascade, in constant time however many there are.
local function detach(key)
  if redis.call('EXISTS', P .. 'u:' .. key) == 0 then return false end
  local name = 'x:' .. next_fence()
  redis.call('RENAME', P .. 'u:' .. key, P .. name)
  redis.call('RPUSH', P .. 'cascade', name)
  return true
end

-- Returns a measure of the work it took.
local function invalidate(key)
  redis.call('UNLINK', P .. 'v:' .. key, P .. 'm:' .. key)
  local a = load(key)
  if a then set(a, 'invalid', '1') end
  detach(key)
  local edges = redis.call('HLEN', P .. 'd:' .. key)
  if edges > 0 then retime(key) end
  return 1 + edges
end
