-- Does a share of the invalidations under way, for a caller that waits for its own to be done.
--
-- ARGV: the id of the caller's scan, or ''
-- Reply: {1 if it must send this again, 1 if it has left work for the sweep}

--@include budget
--@include cascading

local scan_id = ARGV[1]
local again = cascade(scan_id ~= '' and scan_id)
return {again and 1 or 0, left_work and 1 or 0}
