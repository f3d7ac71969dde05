-- The verdict on an attempt that should have ended.

--@include attempts
--@include base
--@include ending
--@include jobs
--@include liveness
--@include outcomes
--@include wanting
--@include workers

-- The attempt, unless it will never run or its holder is lost: then it ends here.
-- `examined` in lines.lua knows which attempts this leaves as they are.
local function surviving(a)
  if a and is_abandoned(a) then a = cancel(a) end
  if not a then return nil end
  if (a.parked or not a.holder) and now >= a.deadline then
    include_holder(a)
    conclude(a, 'timeout', 'q', 0)
    return nil
  end
  if not a.holder then
    if a.early or a.job and job_status(a) == 'canceled' then
      conclude(a, 'interrupted', 'z', 0)
    elseif a.refused and now - a.began > DEPLOYING and not has_own_worker(a.queue) then
      conclude(a, 'error', 'r', NEVER, exec('HGET', a.name, 'refusal') or '')
    else
      return a
    end
    return nil
  end
  if not silent(a) then
    if a.suspect then set(a, 'suspect', nil) end
  elseif not tonumber(a.suspect) then
    allow_when_full()
    set(a, 'suspect', int(now))
  elseif now - tonumber(a.suspect) >= a.patience then
    lose(a)
    return nil
  end
  return a
end

local function current(key) return surviving(load(key)) end
