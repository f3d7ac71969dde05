-- A permit is one run's share of all its limits, taken all or none. Its `members` are the attempts of that run.
--
--   parked      it stands in a lane
--   invited     its share is reserved, and its holder or its job has been woken to take it
--   away        it has been woken with nothing reserved, and will ask again
--   held
--   lent        its run waits for a dependency; nested permits may use its share
--   returning   still lent, and first in line to have its share back
--
-- It has no lease. It is always on the agenda, and goes once no member is left.

--@include allowances
--@include base

local PERMIT_FIELDS = {
  'state', 'needs', 'members', 'lane', 'token', 'job',
  'grouped', 'nested', -- `nested`: a member is backed, so it may borrow
  'needed', -- it has become nested since it was parked
  'arrival', 'deadline', 'since', 'invited_until', 'missed', 'moves', 'step', 'judged', 'suspect', 'suspected',
}
local LOOK = 500 -- between looks at a permit that has a share
local permits = {}
local decoded = {} -- needs, which the permits of a lane mostly have in common
local heads = {} -- what `first_in` has read, for as long as it holds
local stirred = {} -- the allowances whose lines may be able to move

local function permit(id)
  if permits[id] == nil then
    local values, p = exec('HMGET', PERMIT .. id, unpack(PERMIT_FIELDS)), {id = id}
    for i, field in ipairs(PERMIT_FIELDS) do p[field] = values[i] or nil end
    if p.state then decoded[p.needs] = decoded[p.needs] or cjson.decode(p.needs) end
    p.asked, p.needs, p.deadline = p.needs, decoded[p.needs], tonumber(p.deadline)
    permits[id] = p
  end
  return permits[id].state and permits[id] or nil
end

local function note(p, field, value)
  if p[field] == value then return end
  p[field] = value
  if value then exec('HSET', PERMIT .. p.id, field, value) else exec('HDEL', PERMIT .. p.id, field) end
end

-- A queued attempt may pass from one worker's claim to another's. A local one has only ever one holder.
local function claim_of(a) return a.queue and a.token or not a.queue and '' end

local function is_running(p) return p.state == 'held' or p.state == 'lent' or p.state == 'returning' end

local function party_of(a) return AWAY .. (a.queue or a.holder) end

local function has_rate(p)
  for _, need in ipairs(p.needs) do
    if need.rate then return true end
  end
end

local function stir(name)
  if not stirred[name] then stirred[name], stirred[#stirred + 1] = true, name end
end

-- Nested lanes have a line of their own at each allowance, since they can go when others cannot.
local function lane_of(p) return (p.state == 'returning' and 'r' or p.nested and 'n' or 't') .. p.lane end
local function line_of(lane, name) return LINE .. (find(lane, '^t') and 't' or 'n') .. name end

-- Of a line or a lane: its first member and that one's score.
local function first_in(line)
  heads[line] = heads[line] or exec('ZRANGE', line, 0, 0, 'WITHSCORES')
  return heads[line][1], tonumber(heads[line][2])
end

-- The one way in which a line or a lane changes.
local function rearrange(command, line, ...)
  local count = exec(command, line, ...)
  if count > 0 or command == 'ZADD' then heads[line] = nil end
  return count
end

local function leave_lines(p, lane)
  for _, need in ipairs(p.needs) do rearrange('ZREM', line_of(lane, need.name), lane) end
end

-- Adds what its state stands for to its allowances, or takes that away.
local function tally(p, sign)
  local state = p.state
  if not state or state == 'away' then return end
  local waits, lane = state == 'parked' or state == 'returning', lane_of(p)
  local earliest = waits and sign > 0 and select(2, first_in(LANE .. lane))
  local moves_no_line = state == 'parked' and earliest and earliest < tonumber(p.arrival)
  for _, need in ipairs(p.needs) do
    local w = allowance(need.name)
    if waits then w.waiting = w.waiting + sign end
    if state ~= 'parked' then
      w.held = w.held + sign
    elseif sign > 0 then
      exec('ZADD', PARKED .. need.name, int(p.deadline), p.id)
    else
      exec('ZREM', PARKED .. need.name, p.id)
    end
    if state == 'invited' then w.reserved = w.reserved + sign * (need.least or 0) end
    if state == 'lent' or state == 'returning' then w.lent = w.lent + sign end
    if not moves_no_line then stir(need.name) end
  end
  if not waits then return end
  if sign < 0 then
    rearrange('ZREM', LANE .. lane, p.id)
    if not first_in(LANE .. lane) then leave_lines(p, lane) end
  else
    if not earliest then
      rearrange('ZADD', line_of(lane, p.needs[1].name), state == 'parked' and p.arrival or 0, lane)
    elseif state == 'parked' and not moves_no_line then -- the new head brings its own turn
      for _, need in ipairs(p.needs) do
        local rotates = allowance(need.name).rotates > now
        if not rotates then rearrange('ZADD', line_of(lane, need.name), 'XX', 'LT', p.arrival, lane) end
      end
    end
    rearrange('ZADD', LANE .. lane, p.arrival, p.id)
  end
end

-- The one way in which a permit's state changes. With no state, it goes.
local function move(p, state)
  local starts = (state == 'invited' or state == 'held') and not is_running(p)
  tally(p, -1)
  p.state = state
  tally(p, 1)
  for _, need in ipairs(p.needs) do
    local w = allowance(need.name)
    if starts and w.tripped > 0 and w.probe == '' then w.probe = p.id end
    if w.probe == p.id and not (starts or is_running(p)) then w.probe = '' end
  end
  if state then return exec('HSET', PERMIT .. p.id, 'state', state) end
  exec('DEL', PERMIT .. p.id)
  exec('ZREM', AGENDA, 'p' .. p.id)
end

-- `verdict` is JSON: a `pause` that the provider asked for, and by limit whether the run counts as `failed`.
local function judge(p, verdict)
  if p.judged or not is_running(p) then return end
  note(p, 'judged', '1')
  verdict = cjson.decode(verdict)
  for _, need in ipairs(p.needs) do
    local w, failed = allowance(need.name), verdict.failed[need.limit]
    if verdict.pause > 0 and not w.is_gate then w.paused = math.max(w.paused, after(verdict.pause)) end
    if need.trip_after and failed ~= nil and (w.tripped == 0 or w.probe == p.id) then
      local trips = failed and (w.tripped > 0 or w.failures + 1 >= need.trip_after)
      w.failures, w.tripped, w.probe = failed and w.failures + 1 or 0, trips and after(need.cool_down) or 0, ''
    end
    stir(need.name)
  end
end
