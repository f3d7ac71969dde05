-- What status.lua tells, for several keys, but it writes nothing: it passes no verdict, and leaves damage as it is.
-- Its work is bounded, so a list of edges may be cut short.
--
-- ARGV: what   any of these letters: f for the last failure, d for dependencies, u for dependents, w for waits
--   the most keys in a list; then the keys
-- Reply: for each key {a reply of status.lua, the keys that its attempt WAITS for, FACTS}. The facts are words:
--   failed, silent (its holder), and more_d, more_u or more_w for a list that was cut short.

--@include attempts
--@include base
--@include liveness
--@include records
--@include tags

local what, most = ARGV[1], tonumber(ARGV[2])
local room = 10000 -- for edges, in this script
local PROBE = 3 -- what it costs, in edges, to read another key

-- A key of the wrong type reads as `otherwise`.
local function read(otherwise, ...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  return find(tostring(reply.err), 'WRONGTYPE') and otherwise or redis.call(...)
end

-- Whether the whole of a hash may be read, since the minimal ACL has no way to read a part.
local function fits(name)
  local size = read(0, 'HLEN', name)
  if size > room then return false end
  room = room - size
  return true
end

-- Each gives a key's neighbours, and whether those are all.
local NEIGHBOURS = {}

function NEIGHBOURS.d(key)
  local keys = read({}, 'SMEMBERS', READS .. key)
  room = room - #keys
  if not (is_group(key) or stored_header(key)) then return keys, true end
  if not fits(USES .. key) then return keys, false end
  for _, dependency in ipairs(read({}, 'HKEYS', USES .. key)) do keys[#keys + 1] = dependency end
  return keys, read(0, 'EXISTS', RELINKS .. key) == 0
end

function NEIGHBOURS.u(key)
  local limit = 2 * most + 1 -- a key may stand there for its value and for its attempt
  local keys = read({}, 'ZRANGEBYSCORE', USERS .. key, '(' .. int(now), '+inf', 'LIMIT', 0, limit)
  for i, member in ipairs(keys) do keys[i] = string.sub(member, 2) end
  room = room - #keys
  return keys, #keys < limit
end

-- A wait stays listed after the attempt that it was for has ended.
function NEIGHBOURS.w(key)
  if not fits(WAITS .. key) then return {}, false end
  local keys, waits = {}, read({}, 'HGETALL', WAITS .. key)
  for i = #waits, 2, -2 do
    if room <= 0 or #keys > most then return keys, false end
    room = room - PROBE
    local id, awaited = string.match(waits[i], '^(%S+) (.*)$')
    if id and read('', 'HGET', ATTEMPT .. awaited, 'id') == id then keys[#keys + 1] = awaited end
  end
  return keys, true
end

-- It sees through the key that holds a batch's edges, and leaves out tags.
local function list(kind, key, facts)
  if not find(what, kind) then return {} end
  local found, seen, sources, cut = {}, {[''] = true, [ANYTHING] = true}, {key}, false
  for _, source in ipairs(sources) do
    local keys, all = {}, false
    if room > 0 and #found < most then keys, all = NEIGHBOURS[kind](source) end
    room, cut = room - PROBE, cut or not all
    for _, other in ipairs(keys) do
      if seen[other] or is_tag(other) then -- nothing to show
      elseif is_group(other) then
        sources[#sources + 1] = other
      elseif #found < most then
        found[#found + 1] = other
      else
        cut = true
        break
      end
      seen[other] = true
    end
  end
  if cut then facts[#facts + 1] = 'more_' .. kind end
  return found
end

local silences = {} -- by holder, for those whose lease has not run out

local function is_silent(a)
  if not (a and a.holder) then return false end
  if now > a.alive then return true end
  if silences[a.holder] == nil then silences[a.holder] = silent(a) end
  return silences[a.holder]
end

local function look(key)
  local a, facts = load(key, nil, read({}, 'HMGET', ATTEMPT .. key, unpack(FIELDS))), {}
  if is_silent(a) then facts[#facts + 1] = 'silent' end
  if read(0, 'EXISTS', FAILURE .. key) == 1 then facts[#facts + 1] = 'failed' end

  local stored, fresh, _, why = stored_header(key)
  if not stored and read(0, 'EXISTS', VALUE .. key) == 1 then stored, fresh, why = 0, NEVER, '?' end
  local status = {
    now, stored and {stored, fresh, why} or {}, shown_fields(a), read('', 'GET', MARK .. key) or '',
    find(what, 'f') and read('', 'GET', FAILURE .. key) or '', list('d', key, facts), list('u', key, facts),
  }
  local waits = a and a.linked and list('w', key, facts) or {}
  return {status, waits, table.concat(facts, ' ')}
end

local replies = {}
for i = 3, #ARGV do replies[i - 2] = look(ARGV[i]) end
return replies
