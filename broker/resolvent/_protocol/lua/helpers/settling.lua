-- What an attempt has read becomes the edges of its key. With no value stored, they serve only its waiters.
-- So those of a failure stay beside the next value's, for a waiter that has gone on and is yet to store its own.
-- They go with that value, which therefore bounds the waiter's; or with a later one, if some waiter is out of reach.
-- A late value follows a failure too: its own timeout.

--@include attempts
--@include base
--@include edges
--@include records

local FEW, MOST_KEPT = 200, 12000 -- users that are looked at; edges of earlier attempts

local function without(list, others)
  local is_other, rest = {}, {}
  for _, each in ipairs(others) do is_other[each] = true end
  for _, each in ipairs(list) do
    if not is_other[each] then rest[#rest + 1] = each end
  end
  return rest
end

-- Edges stay for those built on the old value. If some are still to be written or prolonged, so must their list.
-- Returns those that can go.
local function retire_uses(key, was, is_used, keeps_list)
  local unneeded = {}
  if is_used and (exec('EXISTS', RELINKS .. key) == 1 or exec('ZREM', FRAIL, key) == 1) then
    frail(key, was)
  elseif not keeps_list then
    if not is_used then unneeded = exec('HKEYS', USES .. key) end
    exec('UNLINK', USES .. key)
  end
  return unneeded
end

-- A list that has grown too long gives way to one edge, which any invalidation follows.
local function cap_uses(key, follows_failure)
  if exec('HLEN', USES .. key) <= MOST_KEPT then return end
  exec('UNLINK', USES .. key)
  note_uses(key, {ANYTHING, follows_failure and OF_A_FAILURE or nil})
end

-- The attempts that have read `key` can be reached from above it only until its value `goes`.
-- Returns whether there may be others: too many, or behind a user that has passed the failure on.
local function hold_users_to(key, goes, last, follows_failure)
  local users = exec('ZRANGE', USERS .. key, 0, FEW)
  local others = #users > FEW
  if others and last < NEVER then frail(key, last) end
  for _, member in ipairs(users) do
    local is_attempt, user_key = string.sub(member, 1, 1) == 'a', string.sub(member, 2)
    local user = is_attempt and load(user_key)
    if user then limit_reach(user, goes) end
    if user and follows_failure then exec('HSET', user.name, 'bound', int(tonumber(user.reach) or NEVER)) end
    others = others or follows_failure and not is_attempt and exec('HGET', USES .. user_key, OF_A_FAILURE)
  end
  return others
end

-- `goes` is when the value that it has stored does, if any.
local function settle_edges(a, replace, goes, is_failure)
  local key, uses, reads = a.key, USES .. a.key, reads_of(a)
  local was = (replace or #reads > 0) and tonumber(exec('HGET', uses, ''))
  if not was and #reads == 0 then return end
  local used = last_use(key)
  local follows_failure = was and used > 0 and exec('HGET', uses, OF_A_FAILURE)
  local adds = was and (not replace or follows_failure)
  local unneeded = was and retire_uses(key, was, used > 0, adds) or {}
  if (#reads > 0 or adds) and (goes or used > 0) then
    local whole_until = math.min(a.expires, a.reach or NEVER, adds and was or NEVER)
    if was then cap_uses(key, follows_failure) end
    if is_failure then note_uses(key, {OF_A_FAILURE}) end
    if fit_budget(reads) then
      unneeded = unneeded[1] and without(unneeded, reads) or unneeded
      note_uses(key, reads)
    else
      note_uses(key, {UNLISTED})
      leave_edges('u', key, reads, whole_until)
      if goes then a.reads = {} end
    end
    local last = math.max(goes or used, select(3, stored_header(key)) or 0, math.min(used, was or 0))
    set_uses_time(key, last, whole_until)
    if goes and used > 0 then
      follows_failure = follows_failure or now >= a.deadline
      if hold_users_to(key, goes, last, follows_failure) and follows_failure then
        note_uses(key, {OF_A_FAILURE})
      elseif follows_failure then
        exec('HDEL', uses, OF_A_FAILURE)
      end
    end
  end
  time_edges('v', key, unneeded, 0)
  retime_above()
end
