-- A script does a bounded share of any work that can grow.

local budget = 400 -- of edges and keys
local left_work = false -- whether it has left any for the sweep
