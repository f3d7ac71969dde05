-- Does a bounded share of the work that belongs to no caller: orders that are due, invalidations whose process may
-- have died, and edges that are left over or about to go. Every process sends it now and then.
--
-- Reply: {1 if there is more, NOW, {KEY, ID, the JOB it had} for each attempt that needs a job,
--   {KEY, ID} for each that no worker claimed by its deadline}

--@include attempts
--@include base
--@include budget
--@include cascading
--@include edges
--@include orders
--@include view

local LOOKS = 100

local function tend_orders(jobless, unclaimed)
  local due = exec('ZRANGEBYSCORE', DUE, '-inf', int(now), 'LIMIT', 0, LOOKS)
  for _, key in ipairs(due) do
    local before = load(key)
    local a = tend(key)
    if before and not before.holder and now >= before.deadline then unclaimed[#unclaimed + 1] = {key, before.id} end
    if a and not a.holder and (a.is_new or needs_job(a)) then jobless[#jobless + 1] = {key, a.id, a.job or ''} end
    if a and (a.missing or not a.holder and not a.job) then exec('ZADD', DUE, int(now + 1000), key) end
  end
  return #due == LOOKS
end

-- Unless its time had come: edges further up may have gone meanwhile, and cannot be written again.
local function no_longer_frail(key)
  local too_late = exec('ZADD', FRAIL, 'XX', 'GT', 'CH', int(now + 1), key) == 1
  if too_late then frail(key, now) else exec('ZREM', FRAIL, key) end
end

-- Release 0.1.0 removes an attempt's edge even while it stands in for the value's, so an invalidation may have passed.
local function list_dependency(key, dependency)
  if exec('HSET', USES .. key, dependency, '1') == 1 and exec('ZREM', USERS .. dependency, 'a' .. key) == 0 then
    drop(key)
  end
end

-- Each edge is set to what is true by now.
local function relink()
  while budget > 0 do
    local key = exec('LINDEX', RELINKING, 0)
    if not key then return false end
    local a, last = load(key), tonumber(exec('HGET', USES .. key, '')) or 0
    for _, edge in ipairs(exec('LPOP', RELINKS .. key, math.ceil(budget / 2)) or {}) do
      local kind, dependency = string.sub(edge, 1, 1), string.sub(edge, 2)
      if kind == 'u' and exec('HGET', USES .. key, UNLISTED) then list_dependency(key, dependency) end
      if kind ~= 'a' then time_edge('v', key, dependency, exec('HGET', USES .. key, dependency) and last or 0) end
      if kind ~= 'v' then time_edge('a', key, dependency, a and a.linked and a.expires or 0) end
    end
    budget = budget - 1
    if exec('EXISTS', RELINKS .. key) == 0 then
      exec('LPOP', RELINKING)
      exec('HDEL', USES .. key, UNLISTED)
      no_longer_frail(key)
      if last > 0 and last_use(key) > last then frail(key, last) end
    end
    retime_above()
  end
  return true
end

local function prolong()
  while budget > 0 and not left_work do
    local key = exec('ZRANGEBYSCORE', FRAIL, '(' .. int(now), int(now + MARGIN), 'LIMIT', 0, 1)[1]
    if not key then return false end
    budget = budget - 1
    exec('ZREM', FRAIL, key)
    retime(key, last_use(key))
    retime_above()
  end
  return true
end

exec('ZREMRANGEBYSCORE', ATTEMPTS, '-inf', int(now)) -- those that nobody asked about again
local jobless, unclaimed = {}, {}
local more = tend_orders(jobless, unclaimed)
local scans = exec('HKEYS', SCANS)
more = relink() or prolong() or more
more = cascade(scans[1]) or #scans > 1 or more
return {(more or left_work) and 1 or 0, now, jobless, unclaimed}
