-- What a stream leaves in Redis beside its attempt and its value.

--@include base
--@include records

local function keep_chunks(a, expires)
  expire(CHUNKS .. a.id, expires)
  if exec('GET', LATEST .. a.key) == a.id then expire(LATEST .. a.key, expires) end
end

-- A key for the cursors of a stream that has ended unstored. It is named as a batch's group, so it is shown nowhere.
local function stand_in(id) return BATCH .. string.rep('c', DIGEST - #id) .. id end
local function is_stand_in(key) return find(key, '^' .. BATCH .. 'c') end

-- Whether a cursor of attempt `id` still leads to its chunks.
local function is_latest(key, id)
  local latest = exec('GET', LATEST .. key)
  return latest == id or latest == stand_in(id) and exec('EXISTS', LATEST .. latest) == 1
end

-- The value is a plain list, which any release can read. So the id that its cursors name stands apart.
local function note_origin(key, id, goes)
  exec('SET', ORIGIN .. key, int(now) .. ' ' .. id)
  expire(ORIGIN .. key, goes)
end

local function origin_of(key)
  local stored = int(stored_header(key) or 0)
  return string.match(exec('GET', ORIGIN .. key) or '', '^' .. stored .. ' (%w+)$') or 'at' .. stored
end
