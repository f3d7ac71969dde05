-- Forgetting a key, and handing its dependents to the cascade.

--@include attempts
--@include base
--@include budget
--@include edges
--@include fence
--@include records

local function evict(keys)
  if #keys > 0 then redis.pcall('PUBLISH', EVICTIONS, table.concat(keys, '\n')) end
end

-- Hands the dependents of `key` to the cascade, in constant time however many there are.
local function detach(key)
  if exec('EXISTS', USERS .. key) == 0 then return false end
  local name = DETACHED .. next_fence()
  exec('RENAME', USERS .. key, name)
  exec('PERSIST', name) -- an attempt in it may yet store a value that lasts longer
  exec('RPUSH', CASCADE, string.sub(name, #KEYS[1] + 1))
  return true
end

local function invalidate(key)
  budget = budget - 1
  exec('UNLINK', VALUE .. key, MARK .. key, ORIGIN .. key, LATEST .. key)
  local a = load(key)
  if a then set(a, 'invalid', '1') end
  detach(key)
  if exec('EXISTS', USES .. key) == 1 then
    set_uses_time(key, 0)
    retime_above()
  end
end

-- Attempts and keys that their edges no longer reach. Forgets those that have ended and, if `invalidating`,
-- condemns the others. Returns whether that has added to the cascade.
local function visit_unreachable(invalidating)
  local added = false
  for _, key in ipairs(exec('ZRANGEBYSCORE', REACH, '-inf', int(now))) do
    local a = load(key)
    local unreachable = a and a.reach and a.reach <= now
    if unreachable and invalidating then
      set(a, 'invalid', '1')
      added = is_group(key) and detach(key) or added
    end
    if not unreachable or invalidating then exec('ZREM', REACH, key) end
  end
  for _, key in ipairs(exec('ZRANGEBYSCORE', FRAIL, '-inf', int(now), 'LIMIT', 0, 100)) do
    exec('ZREM', FRAIL, key)
    local last = math.max(last_use(key), select(3, stored_header(key)) or 0, now) + 20 * MARGIN -- attempts go on
    exec('ZADD', USERS .. ANYTHING, int(math.min(last, NEVER)), 'v' .. key)
    last_use(ANYTHING)
  end
  return invalidating and detach(ANYTHING) or added
end
