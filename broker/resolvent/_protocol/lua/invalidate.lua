-- Forgets a key's value and mark, condemns its attempt, and hands its dependents to the cascade.
--
-- ARGV: key
-- Reply: as cascade.lua

--@include base
--@include budget
--@include invalidation
--@include tags

local key = ARGV[1]
invalidate(key)
if is_tag(key) then
  note_forgotten(key)
  detach(TAG)
end
evict({key})
visit_unreachable(true)
return {math.min(exec('LLEN', CASCADE), 1), left_work and 1 or 0}
