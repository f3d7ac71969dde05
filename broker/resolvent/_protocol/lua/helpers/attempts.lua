-- A key's attempt: a hash of FIELDS. A queued one also has its `call`, and each has a field "<ID KEY" for every
-- attempt that has waited for it.

--@include base

local FIELDS = {
  'id', 'fence', 'began', 'deadline', 'depth', 'inboxes', 'expires', 'alive', 'patience', 'reach',
  'holder', 'token', 'queue', 'invalid', 'refresh', 'linked', 'submitted', 'supervised', 'abandoned',
  'grace', -- for how long nobody may wait for it before it is cancelled
  -- A holder's common scripts need none of the rest.
  'watched', 'server', 'suspect', 'label', 'progress', 'chunks',
  'early', -- the outcome that a cancel or a set has given it while its resolver runs on
  'outdated', -- when it was invalidated, or 0, if that became known only later
  'permit', 'parked', -- its permit's id; while it waits for that, its token, or 'job' if it has no holder
  'backed', -- see backing.lua
  'known', -- unless release 0.1.0 started it, the length of `inboxes` before any process of that release joined
  'job', 'home', 'urgent', 'missing', 'mark', 'apart', 'refused', -- where it was queued
}
local FOR_ITS_HOLDER = 20
local UNENQUEUED = 60000 -- how long a queued attempt lasts if its job is never enqueued
local UNCLAIMED = 7 * 86400000 -- how long one with no deadline waits for a worker
local LONGEST_PAUSE = 300000 -- between looks at one that was submitted
local concluded = {} -- ids of those that this script has ended

local function is_group(key) return find(key, '^' .. BATCH) end

-- `given` are its FIELDS, from a script that has read them itself and must not write.
local function load(key, count, given)
  local name = ATTEMPT .. key
  local values = given or exec('HMGET', name, unpack(FIELDS, 1, count or #FIELDS))
  if not values[1] then return nil end
  local a = { -- in the order of FIELDS; one constructor spares the table its growing
    key = key, name = name, id = values[1], fence = values[2], began = whole(values[3]), deadline = whole(values[4]),
    depth = values[5], inboxes = values[6], expires = whole(values[7]), alive = whole(values[8]),
    patience = whole(values[9]), reach = whole(values[10]),
  }
  for i = 11, #values do
    if values[i] then a[FIELDS[i]] = values[i] end
  end
  if a.parked and a.parked ~= (a.token or 'job') then a.parked = nil end -- a worker has claimed it since
  if find(a.id, '^%w+$') and a.began and a.deadline and now < (a.expires or 0) and a.inboxes and whole(a.fence)
      and whole(a.depth) and (a.holder and a.alive and a.patience or not a.holder and a.queue) then
    return a
  end
  if not given then exec('DEL', a.name) end -- damaged, or in its last millisecond, in which Redis would keep no edge of it
  return nil
end

-- Names and values in pairs; none for no attempt.
local function shown_fields(a)
  local fields = {}
  for _, field in ipairs(a and FIELDS or {}) do
    if a[field] then
      fields[#fields + 1] = field
      fields[#fields + 1] = type(a[field]) == 'number' and int(a[field]) or a[field]
    end
  end
  return fields
end

local function set(a, field, value)
  a[field] = value
  if value then exec('HSET', a.name, field, value) else exec('HDEL', a.name, field) end
end

-- Writes the fields that follow `expires`. Whatever happens to its holder and its waiters, it goes by itself then.
local function keep(a, expires, ...)
  a.expires = expires
  exec('HSET', a.name, 'expires', int(expires), ...)
  exec('PEXPIREAT', a.name, int(expires))
  if a.grace and not a.queue then exec('PEXPIREAT', WANTED .. a.id, int(expires)) end
  if not is_group(a.key) then exec('ZADD', ATTEMPTS, int(expires), a.key) end
end

-- While it has a job. A submitted one stays past its deadline, for whoever next looks to record how it ended.
local function keep_queued(a, ...)
  keep(a, math.min(a.deadline + (a.submitted and UNCLAIMED or LINGER), after(UNCLAIMED)), ...)
end

-- Starts or prolongs a lease. The terms are the five arguments from ARGV[at] on, as in commands.Terms.
local function hold(a, holder, token, at, ...)
  local watched, server, supervised, lease, patience = unpack(ARGV, at, at + 4)
  a.holder = holder
  keep(a, after(lease + patience + LINGER), 'holder', holder, 'token', token, 'watched', watched, 'server', server,
    'alive', int(after(tonumber(lease))), 'patience', patience, ...)
  if supervised == '1' then
    if not a.supervised then set(a, 'supervised', '1') end
    exec('SADD', HELD .. holder, a.key)
    expire(HELD .. holder, a.expires)
  end
end

-- Further keys may go with it.
local function free(a, ...)
  exec('DEL', a.name, ...)
  exec('ZREM', ATTEMPTS, a.key)
  if a.supervised and a.holder then exec('SREM', HELD .. a.holder, a.key) end
end

local function leave_mark(key, id, ms)
  exec('SET', MARK .. key, id)
  expire(MARK .. key, after(ms))
end

local function remove_mark(a)
  if exec('GET', MARK .. a.key) == a.id then exec('DEL', MARK .. a.key) end
end

-- running -> queued, for one whose resolver has not begun. It is given the fields that follow.
local function hand_back(a, ...)
  exec('HDEL', a.name, 'holder', 'token', 'watched', 'server', 'supervised', 'alive', 'patience', 'suspect', 'missing')
  exec('SREM', HELD .. a.holder, a.key)
  remove_mark(a)
  keep_queued(a, ...)
end
