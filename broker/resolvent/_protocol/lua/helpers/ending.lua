-- All that goes with the end of an attempt.

--@include agenda
--@include attempts
--@include base
--@include budget
--@include chunks
--@include edges
--@include invalidation
--@include jobs
--@include outcomes
--@include records

local REMEMBERED = 600000 -- how long a failure stays on show

local function note_failure(key, line) exec('SET', FAILURE .. key, line, 'PX', REMEMBERED) end

local function close_order(key)
  exec('DEL', ORDER .. key)
  exec('ZREM', DUE, key)
end

-- Whether another attempt could do better.
local function is_final(kind, flags)
  return kind == 'value' or kind == 'error' or kind == 'timeout' or find(flags, '[xz]')
end

-- What else is to become of an order is for `tend` to decide. Returns the flags that tell the holder so.
local function report_to_order(a, kind, flags)
  local served_by, queue, own = unpack(exec('HMGET', ORDER .. a.key, 'id', 'queue', 'own'))
  if not served_by then return '' end
  if served_by == a.id and is_final(kind, flags) or find(flags, 'z') and not a.early then
    if kind == 'value' and not find(flags, 's') then note_failure(a.key, outcome(a, kind, flags, 0)) end
    close_order(a.key)
    return ''
  end
  exec('ZADD', DUE, int(now), a.key)
  if served_by ~= '' or queue ~= '' then return 'c' end
  exec('HSET', ORDER .. a.key, 'since', int(now))
  return own == '1' and '' or 'g'
end

-- The cursors of a stream that is not stored hold for a while, and an invalidation of what it read must end them.
-- Its own key may have a value or a mark that rests on none of that, so a stand-in takes the edges.
local function keep_edges_for_cursors(a)
  if exec('GET', LATEST .. a.key) ~= a.id then return end
  local key = stand_in(a.id)
  exec('SET', LATEST .. a.key, key, 'PX', LINGER)
  exec('SET', LATEST .. key, a.id, 'PX', LINGER)
  note_uses(key, reads_of(a))
  if a.reach and a.reach <= now then note_uses(key, {ANYTHING}) end
  exec('ZADD', USERS .. key, int(after(LINGER)), 'v' .. BATCH .. 'readers') -- or its edges would go with any other user
  last_use(key)
  set_uses_time(key, after(LINGER), now)
  retime_above()
end

-- Returns the outcome without its payload.
local function conclude(a, kind, flags, fresh, payload, except)
  concluded[a.id] = true
  if a.early then
    local cancelled = find(a.early, '^%w+ interrupted')
    kind, fresh, payload = cancelled and 'interrupted' or 'value', 0, nil
    flags = cancelled and 'ez' or 'es'
  elseif a.parked and kind == 'timeout' then
    flags = 'ql'
  end
  free(a)
  if a.grace then exec('DEL', WANTED .. a.id) end
  if a.chunks then keep_chunks(a, after(LINGER)) end
  if a.chunks and #reads_of(a) > 0 and not find(flags, 's') then keep_edges_for_cursors(a) end
  -- No edge will lead to it, so nothing that has read its chunks could be invalidated later.
  if a.chunks and a.linked and (a.early or kind == 'lost' or kind == 'interrupted') and flags ~= 'es' and detach(a.key) then
    left_work = true
  end
  if a.permit then put_on_agenda('p' .. a.permit, now) end
  if a.linked then time_reads(a, 0) end
  if a.reach then exec('ZREM', REACH, a.key) end
  if not a.holder and a.job and job_status(a) ~= 'canceled' and exec('HINCRBY', job_name(a), 'attempts', -1) <= 0 then
    exec('DEL', job_name(a))
    unqueue(a)
  end
  if a.submitted then flags = flags .. report_to_order(a, kind, flags) end
  if left_work then flags = flags .. 'c' end
  local bare, record = tell_waiters(a, kind, flags, fresh, payload, except)
  if not find(flags, 's') and kind ~= 'value' and kind ~= 'void' and not a.early and not is_group(a.key) then
    note_failure(a.key, record)
    if stored_header(a.key) then exec('SETRANGE', VALUE .. a.key, 2, kind == 'timeout' and 't' or 'f') end
  end
  return bare
end

local function lose(a, flags)
  include_holder(a)
  -- A stock worker obeys RQ's stop-job command by killing the holder.
  if a.job and job_status(a) == 'stopped' then return conclude(a, 'interrupted', 'z', 0) end
  return conclude(a, a.abandoned and 'interrupted' or 'lost', flags or '', 0)
end

-- Gives the waiters an outcome that is not the resolver's. A resolver that is running keeps the key until it has
-- ended, and nothing of it is stored. Returns the attempt if that is so.
local function overrule(a, kind, flags)
  allow_when_full()
  close_order(a.key)
  include_holder(a)
  if not a.holder or a.parked then
    conclude(a, kind, 'e' .. flags, 0)
    return nil
  end
  -- Only for a value that lasts does a waiter of release 0.1.0 read what is stored, and not wait for the attempt's end.
  local line = outcome(a, kind, 'eh' .. flags, kind == 'value' and NEVER or 0)
  if kind ~= 'value' then note_failure(a.key, line) end
  if kind ~= 'value' or not a.early then set(a, 'early', line) end
  set(a, 'invalid', '1')
  announce(a, line)
  return load(a.key)
end

local function cancel(a) return overrule(a, 'interrupted', 'z') end
