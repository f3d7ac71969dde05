-- Edges between a key and what it was computed from: READS, USES and USERS in layout.py.
--
-- A script does a bounded share of this work. What is left of one key's edges waits in RELINKS, for the sweep to go on
-- with at once. Edges further up that a dependent outlives are prolonged only shortly before they go. Both kinds of key
-- are in FRAIL, scored by when their edges stop being whole. If no process gets to one in time, any
-- invalidation takes it.

--@include attempts
--@include base
--@include budget
--@include records

local MARGIN = 30000 -- how long before they go edges are prolonged
local UNLISTED = BATCH .. 'unlisted' -- a field of USES, while the sweep has still to add some of its dependencies
local OF_A_FAILURE = BATCH .. 'failure' -- another, while an attempt may be building on a failure of the key
local above = {} -- keys whose users have changed, each followed by the time until which they are needed

-- Sends `words` after `name` in commands of a bounded size.
local function in_bulk(command, name, words)
  for first = 1, #words, 1000 do exec(command, name, unpack(words, first, math.min(first + 999, #words))) end
end

-- Drops some users of `key` that have gone, and returns when the last of the others goes.
local function last_use(key)
  local users = USERS .. key
  local last = tonumber(exec('ZRANGE', users, -1, -1, 'WITHSCORES')[2])
  if not last then return 0 end
  if last <= now then
    exec('UNLINK', users)
    return 0
  end
  local gone = math.min(exec('ZCOUNT', users, '-inf', int(now)), math.max(budget, 1))
  if gone > 0 then exec('ZPOPMIN', users, gone) end
  expire(users, last)
  return last
end

local function frail(key, from) exec('ZADD', FRAIL, 'LT', int(from), key) end

-- One edge, from the value ('v') or the attempt ('a') of `key`. A time of 0 removes it.
local function time_edge(kind, key, dependency, time)
  budget = budget - 1
  if time > now then
    exec('ZADD', USERS .. dependency, int(time), kind .. key)
  else
    exec('ZREM', USERS .. dependency, kind .. key)
  end
  -- An attempt does not prolong the edges above a value. With no value, as after a failure, only users keep them.
  local needed = not (kind == 'a' and time > 0 and now < (select(2, stored_header(dependency)) or 0))
  above[#above + 1] = dependency
  above[#above + 1] = needed and time or 0
end

local function is_dependency(field) return field ~= '' and field ~= UNLISTED and field ~= OF_A_FAILURE end

local function fit_budget(dependencies) return #dependencies <= budget + 1 end

-- A third kind, 'u', is both edges of a dependency that USES does not list yet. An attempt's edge stands in for its
-- value's until that is written, so it takes its turn last. `whole_until` is for how long the edges hold if the rest
-- is never done; nil where nothing depends on that.
local function leave_edges(kind, key, dependencies, whole_until)
  local rest = {}
  for _, dependency in ipairs(dependencies) do
    if is_dependency(dependency) then rest[#rest + 1] = kind .. dependency end
  end
  if #rest == 0 then return end
  if exec('EXISTS', RELINKS .. key) == 0 then exec('RPUSH', RELINKING, key) end
  in_bulk(kind == 'a' and 'RPUSH' or 'LPUSH', RELINKS .. key, rest)
  if whole_until then frail(key, whole_until) end
  left_work = true
end

local function time_edges(kind, key, dependencies, time, whole_until)
  local stands_in = kind == 'a' and time == 0 and dependencies[1] and exec('EXISTS', RELINKS .. key) == 1
  if stands_in or not fit_budget(dependencies) then return leave_edges(kind, key, dependencies, whole_until) end
  for _, dependency in ipairs(dependencies) do
    if is_dependency(dependency) then time_edge(kind, key, dependency, time) end
  end
end

-- Give them a time next.
local function note_uses(key, dependencies)
  local fields = {}
  for i, dependency in ipairs(dependencies) do fields[2 * i - 1], fields[2 * i] = dependency, '1' end
  in_bulk('HSET', USES .. key, fields)
end

local function set_uses_time(key, last, whole_until)
  local dependencies = exec('HKEYS', USES .. key)
  exec('HSET', USES .. key, '', int(last))
  expire(USES .. key, last)
  time_edges('v', key, dependencies, last, whole_until)
end

-- By at most a half, so that the next dependent, which is stored a moment later, finds the edges long enough.
local function rounded_up(time)
  local step = 1
  while step * 4 <= time - now do step = step * 2 end
  return math.min(math.ceil(time / step) * step, NEVER)
end

-- Makes the edges of `key` last as long as its value, and until `need` for a dependent that outlives that value
-- (in a stale window, say) and must still be reached from further up.
local function retime(key, need)
  local used = last_use(key)
  local was = tonumber(exec('HGET', USES .. key, ''))
  if not was then return end
  local last = math.max(need, select(3, stored_header(key)) or 0, math.min(used, was))
  if last <= was then -- edges that last longer than they need are left, unless nothing else would ever remove them
    if last <= now or last < was and was >= NEVER then set_uses_time(key, last) end
  elseif was > now + MARGIN and exec('HLEN', USES .. key) > budget then
    frail(key, was)
  else
    set_uses_time(key, rounded_up(last), was)
  end
end

-- Call it after any of the above.
local function retime_above()
  while #above > 0 do
    local need = table.remove(above)
    retime(table.remove(above), need)
  end
end

-- An attempt does not prolong the edges above what it reads, which would make a hit cost as much as all of them.
-- Instead, once they may have gone, any invalidation counts for it.
local function limit_reach(a, at)
  if at < (tonumber(a.reach) or NEVER) then
    set(a, 'reach', int(at))
    exec('ZADD', REACH, int(at), a.key)
  end
end

local function reads_of(a)
  a.reads = a.reads or a.linked and exec('SMEMBERS', READS .. a.key) or {}
  return a.reads
end

-- Gives the edges of attempt `a` this expiry; 0 removes them.
local function time_reads(a, expires, whole_until)
  time_edges('a', a.key, reads_of(a), expires, whole_until)
  retime_above()
  expire(READS .. a.key, expires)
  expire(WAITS .. a.key, expires)
end
