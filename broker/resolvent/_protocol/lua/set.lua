-- Stores a value that no resolver gave. It invalidates the key first, and overrules its attempt.
--
-- ARGV: key, an id for this request, the payload, ttl, window (as in finish.lua), 1 for a stream,
--   1 to keep the tags that the key has, or else to have any tag reach it; then further tags
-- Reply: as cascade.lua

--@include base
--@include budget
--@include chunks
--@include edges
--@include ending
--@include invalidation
--@include records
--@include tags
--@include verdict

local key, request, payload, ttl, window, is_stream, keeps_tags = unpack(ARGV, 1, 7)
if not exec('SET', OUTCOME .. request, '1', 'PX', 6 * LINGER, 'NX') then return {1, 0} end -- sent twice

local a, tags = current(key), {}
local lists = keeps_tags == '1' and {exec('HKEYS', USES .. key), a and reads_of(a) or {}} or {}
table.insert(lists, {unpack(ARGV, 8)})
for _, list in ipairs(lists) do
  for _, tag in ipairs(list) do
    if is_tag(tag) then tags[#tags + 1] = tag end
    if tag == UNLISTED or tag == ANYTHING then tags[#tags + 1] = TAG end
  end
end
if keeps_tags == '1' and #tags == 0 then tags = {TAG} end

if a and a.linked then -- the value does not rest on what the attempt has read
  time_edges('a', key, reads_of(a), 0)
  retime_above()
  exec('DEL', READS .. key)
  a.reads = {}
end
invalidate(key)
exec('DEL', FAILURE .. key, STRIKES .. key)
local fresh = after(tonumber(ttl))
local goes = math.min(fresh + window, NEVER)
store_value(key, payload, fresh, goes, 'e')
if is_stream == '1' then note_origin(key, request, goes) end
if #tags > 0 then
  budget = math.max(budget, 0) + #tags -- until its edges are written, no tag would reach it
  note_uses(key, tags)
  set_uses_time(key, goes)
  retime_above()
end
evict({key})
close_order(key)
if a then overrule(a, 'value', 's') end
visit_unreachable(true)
return {math.min(exec('LLEN', CASCADE), 1), left_work and 1 or 0}
