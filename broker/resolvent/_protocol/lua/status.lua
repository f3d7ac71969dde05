-- Everything that is known about a key.
--
-- ARGV: key, edges (1 to list them)
-- Reply: {NOW, {STORED, FRESH, WHY} or {}, the attempt's fields in pairs, MARK or '', the last FAILURE or '',
--   DEPENDENCIES, DEPENDENTS}

--@include attempts
--@include base
--@include edges
--@include orders
--@include records
--@include tags
--@include verdict

local key, edges = unpack(ARGV)
local ordered = exec('EXISTS', ORDER .. key) == 1
if ordered then allow_when_full() end
local a = (ordered and tend or current)(key, true)
if a and a.is_new then
  exec('ZADD', DUE, int(now), key) -- for the sweep to give it a job
  a = load(key)
end

local stored, fresh, _, why = stored_header(key)
if not stored and exec('EXISTS', VALUE .. key) == 1 then stored, fresh, why = 0, NEVER, '?' end

local function unlisted(of)
  local found = {}
  for _, edge in ipairs(redis.pcall('LRANGE', RELINKS .. of, 0, -1)) do -- which an ACL may forbid
    found[#found + 1] = string.match(edge, '^u(.*)')
  end
  return found
end

-- Both lists see through the key that holds a batch's edges, and leave out tags.
local function add_dependencies(found, of, has_value)
  local lists = {exec('SMEMBERS', READS .. of), has_value and exec('HKEYS', USES .. of) or {}}
  if has_value and exec('HGET', USES .. of, UNLISTED) then lists[3] = unlisted(of) end
  for _, keys in ipairs(lists) do
    for _, dependency in ipairs(keys) do
      if is_group(dependency) then
        add_dependencies(found, dependency, true)
      elseif dependency ~= '' and dependency ~= ANYTHING and not is_tag(dependency) then
        found[#found + 1] = dependency
      end
    end
  end
  return found
end

local function add_dependents(found, of)
  for _, member in ipairs(exec('ZRANGEBYSCORE', USERS .. of, '(' .. int(now), '+inf')) do
    local dependent = string.sub(member, 2)
    if is_group(dependent) then add_dependents(found, dependent) else found[#found + 1] = dependent end
  end
  return found
end

return {
  now, stored and {stored, fresh, why} or {}, shown_fields(a),
  exec('GET', MARK .. key) or '', exec('GET', FAILURE .. key) or '',
  edges == '1' and add_dependencies({}, key, stored) or {}, edges == '1' and add_dependents({}, key) or {},
}
