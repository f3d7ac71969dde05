-- Working off invalidations, a bounded share at a time. Any process may do so, at any time.

--@include base
--@include budget
--@include invalidation
--@include liveness

local SPARE = 20 -- of the budget, so that the last key's few edges are not left for later
local dropped = {}

local function drop(key)
  invalidate(key)
  dropped[#dropped + 1] = key
end

-- A scan is "CURSOR PATTERN", and perhaps further patterns on lines of their own. Returns what is left of it.
local function scan_page(scan)
  local cursor, pattern, others = string.match(scan, '^(%d+) ([^\n]*)\n?(.*)$')
  local page = cursor and redis.pcall('SCAN', cursor, 'MATCH', pattern, 'COUNT', 250)
  if not page or page.err then return nil end
  for _, name in ipairs(page[2]) do drop(string.sub(name, #VALUE + 1)) end
  budget = budget - 20
  if tostring(page[1]) ~= '0' then return page[1] .. string.sub(scan, #cursor + 1) end
  return others ~= '' and '0 ' .. others or nil
end

-- An item of the list is a set of users. Release 0.1.0 also puts its scans there.
local function work_off_list()
  while budget > SPARE do
    local item = exec('LINDEX', CASCADE, 0)
    if not item then return end
    budget = budget - 1
    local rest
    if find(item, '^x:%d+$') then
      local member, goes = unpack(exec('ZPOPMIN', KEYS[1] .. item))
      -- An attempt's score says nothing of the value that it may have stored since.
      if member and (tonumber(goes) > now or string.sub(member, 1, 1) == 'a') then drop(string.sub(member, 2)) end
      rest = member and item
    else
      rest = scan_page(item)
    end
    if not rest then exec('LPOP', CASCADE) elseif rest ~= item then exec('LSET', CASCADE, 0, rest) end
  end
end

-- The list first, and then the scan of this name, if any. Returns whether either has work left.
local function cascade(scan_id)
  local invalidating = exec('LLEN', CASCADE) > 0
  work_off_list()
  local scan = scan_id and exec('HGET', SCANS, scan_id)
  if scan then
    -- A cursor means nothing on another server than the one that gave it, which is named before it.
    local here, there, cursor, patterns = server_id() or '', string.match(scan, '^(%w*)@(%d+)( .*)$')
    scan = cursor and (here == there and cursor or '0') .. patterns
    while scan and budget > SPARE do scan = scan_page(scan) end
    if scan then exec('HSET', SCANS, scan_id, here .. '@' .. scan) else exec('HDEL', SCANS, scan_id) end
    invalidating = true
  end
  visit_unreachable(invalidating)
  evict(dropped)
  return (scan or exec('LLEN', CASCADE) > 0) and true or false
end
