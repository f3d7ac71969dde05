-- An order is what a submit leaves in Redis, so that with nobody waiting its work still ends in a value or a recorded
-- failure. It is a hash: `id`, of the attempt that serves it, or '' while it needs a new one; `since`; how many
-- `retries` it has left; and what a new attempt needs. DUE says when each is next looked at. So it does not matter
-- which release ends the attempt.

--@include attempts
--@include base
--@include ending
--@include fence
--@include outcomes
--@include records
--@include starting
--@include verdict

local FIRST_LOOK = 5000 -- at one that waits its turn; the pauses grow with its age
local CRASH = 0.25 -- of a retry, as in rules.py
local HOLDERS_TURN = 5000 -- for the holder of a resolver with no queue to start the next attempt

-- Only whoever also sees to the attempt's job may put the next look off; all others say `no_later`.
local function look_again(key, a, no_later)
  local at = now + 1000
  if a and (a.parked or not a.holder) and not (a.missing or a.suspect) then
    at = math.min(now + math.min(math.max(FIRST_LOOK, 3 * (now - a.began)), LONGEST_PAUSE), a.deadline)
  end
  if no_later then exec('ZADD', DUE, 'LT', int(at), key) else exec('ZADD', DUE, int(at), key) end
  expire(ORDER .. key, after(UNCLAIMED + LONGEST_PAUSE))
  if a and not a.submitted then set(a, 'submitted', '1') end
end

-- An attempt that was invalidated cannot serve it.
local function place_order(a, ...)
  exec('HSET', ORDER .. a.key, 'id', a.invalid and '' or a.id, 'since', int(now), ...)
  look_again(a.key, a)
end

local function give_up(key, id, kind)
  note_failure(key, outcome({id = id, key = key}, kind, '', 0))
  close_order(key)
end

-- The attempt `id` has ended. Returns whether the order needs another.
local function needs_another(key, id, retries)
  local line = exec('GET', OUTCOME .. id) or exec('GET', FAILURE .. key) or ''
  local ended_id, kind, flags = string.match(line, '^(%w+) (%l+) %d+ %d+ (%S+)')
  if ended_id ~= id then kind, flags, line = 'lost', '', outcome({id = id, key = key}, 'lost', '', 0) end
  if kind == 'void' then return true end
  if kind == 'value' then line = outcome({id = id, key = key}, kind, '', 0) end -- without the value
  if not find(flags, 's') then note_failure(key, line) end
  if is_final(kind, flags) or retries <= 0 then return false end
  exec('HSET', ORDER .. key, 'retries', tostring(retries - (find(flags, 'k') and CRASH or 1)))
  return true
end

-- Brings the key's order, if it has one, up to date. Returns the key's current attempt.
local function tend(key, no_later)
  local a = current(key)
  local id, since, retries, queue = unpack(exec('HMGET', ORDER .. key, 'id', 'since', 'retries', 'queue'))
  if not (id and whole(since) and tonumber(retries) and queue) then
    close_order(key)
    return a
  end
  if not (a and (a.id == id or id == '' and a.invalid)) then
    local done = (stored_header(key) or 0) > tonumber(since)
    if done or id ~= '' and not needs_another(key, id, tonumber(retries)) then
      close_order(key)
      return a
    elseif not a and (queue == '' or exec('EXISTS', MARK .. key) == 1) then
      if id ~= '' or queue ~= '' or now > since + HOLDERS_TURN then
        if id == '' or exec('EXISTS', FAILURE .. key) == 0 then give_up(key, 'none', 'interrupted') end
        close_order(key)
        return nil
      end
    elseif not a then
      local call, shape, mark, timeout, label =
        unpack(exec('HMGET', ORDER .. key, 'call', 'shape', 'mark', 'timeout', 'label'))
      a = start_queued(queue, call or '', shape or '', mark or '0',
        new_attempt(key, 'again' .. next_fence(), '', whole(timeout) or NEVER, 1))
      if (label or '') ~= '' then set(a, 'label', label) end
      a.is_new = true
    end
    exec('HSET', ORDER .. key, 'id', a and not a.invalid and a.id or '')
  elseif id == '' and queue == '' then -- a holder of release 0.1.0 will not say when HOLDERS_TURN begins
    exec('HSET', ORDER .. key, 'since', int(now))
  end
  look_again(key, a, no_later)
  return a
end
