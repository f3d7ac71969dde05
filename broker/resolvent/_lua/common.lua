-- What every transition starts with: the clock, the key layout, and how an attempt is read, judged and ended.
--
-- KEYS[1] is the namespace's prefix. Under it, for a key K:
--   v:K       the record: a header (see `header`), then a payload that Lua never reads
--   a:K       the current attempt (a hash of FIELDS, plus `call` while it is queued)
--   m:K       the mark of a once=True attempt whose outcome is not known
--   o:ID      the outcome of attempt ID, for waiters that missed the message
--   w:K       whom K's attempt is waiting for: token -> "ID KEY"
--   p:K d:K u:K   edges (see edges.lua)
--   attempts  every K with an attempt, scored by when that expires
--   fence     the counter behind .fence
-- Times are milliseconds on Redis's clock. NEVER stands for no limit, so that math.min just works.

local P = KEYS[1]
local NEVER = 9999999999999
local LINGER = 10000 -- how long an outcome stays readable
local INLINE = 16384 -- the largest payload that travels in a message
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local FIELDS = {
  'id', 'fence', 'began', 'deadline', 'depth', 'inboxes', 'invalid', 'refresh', 'linked', 'expires',
  'holder', 'token', 'watched', 'alive', 'patience', 'suspect', 'abandoned', -- once it runs
  'queue', 'job', 'urgent', 'missing', 'mark', -- where it was queued
}

local function int(n) return string.format('%.0f', n) end
local function after(ms) return math.min(now + ms, NEVER) end

local function expire(name, at)
  if at >= NEVER then redis.call('PERSIST', name) else redis.call('PEXPIREAT', name, int(at)) end
end

-- A full server refuses a script's first write, but not those after it. A transition that ends or
-- sustains an attempt must go through regardless, so it opens with a write that needs no memory.
local function insist() redis.call('DEL', P) end

-- Kept at or above the clock in microseconds, so that it still rises after Redis has lost its data.
local function next_fence()
  local fence = int(math.max((tonumber(redis.call('GET', P .. 'fence')) or 0) + 1, now * 1000))
  redis.call('SET', P .. 'fence', fence)
  return fence
end

-- A record starts "R1", a letter for why it is or will be stale, and three 13-digit times.
-- Returns when it was stored, stops being fresh and goes, and the letter; nothing for another format.
local function header(record)
  local why, times = string.match(string.sub(record, 1, 42), '^R1(%l)(%d+)$')
  if not times or #times ~= 39 then return nil end
  return tonumber(string.sub(times, 1, 13)), tonumber(string.sub(times, 14, 26)), tonumber(string.sub(times, 27)), why
end

local function stored_header(key)
  local start = redis.pcall('GETRANGE', P .. 'v:' .. key, 0, 41)
  return header(type(start) == 'string' and start or '')
end

-- A key of the wrong type reads as a record that no client can make sense of.
local function stored_record(key)
  local record = redis.pcall('GET', P .. 'v:' .. key)
  if type(record) == 'table' or record == '' then return '?' end
  return record
end

local function load(key)
  local values = redis.pcall('HMGET', P .. 'a:' .. key, unpack(FIELDS))
  if not values.err and not values[1] then return nil end
  local a = {key = key, name = P .. 'a:' .. key}
  for i, field in ipairs(FIELDS) do a[field] = values[i] or nil end
  a.began, a.deadline, a.expires = tonumber(a.began), tonumber(a.deadline), tonumber(a.expires)
  a.alive, a.patience = tonumber(a.alive), tonumber(a.patience)
  if a.id and a.began and a.deadline and a.expires and a.inboxes and tonumber(a.fence) and tonumber(a.depth)
      and (a.holder and a.alive and a.patience or not a.holder and a.queue) then
    return a
  end
  redis.call('DEL', a.name) -- damaged: it must not hold the key
  return nil
end

local function set(a, field, value)
  a[field] = value
  if value then redis.call('HSET', a.name, field, value) else redis.call('HDEL', a.name, field) end
end

-- Whatever happens to its holder and its waiters, an attempt goes by itself at this time.
local function keep(a, expires)
  a.expires = expires
  redis.call('PEXPIREAT', a.name, int(expires))
  redis.call('ZADD', P .. 'attempts', int(expires), a.key)
end

local function leave_mark(key, id, ms)
  redis.call('SET', P .. 'm:' .. key, id)
  expire(P .. 'm:' .. key, after(ms))
end
