-- Does a bounded share of what is due on the limits' agenda. Every process that declares a limit sends it now and
-- then; one of them, the keeper, sends it just when something is due, and is told when that changes.
--
-- ARGV: the sender's inbox ('' if it will not be the keeper), and how long it waits otherwise
-- Reply: how long to wait

--@include base
--@include budget
--@include lines
--@include liveness
--@include permits
--@include reviews

local inbox, pause = ARGV[1], tonumber(ARGV[2])

allow_when_full()
local keeper = string.match(exec('GET', KEEPER) or '', '^%S+')
local keeps = inbox ~= '' and (not keeper or keeper == inbox or subscribers(keeper) == 0)
if keeps and keeper then exec('DEL', KEEPER) end

for _, item in ipairs(exec('ZRANGEBYSCORE', AGENDA, '-inf', int(now), 'LIMIT', 0, 50)) do
  if budget < 200 then break end -- the rest is for the lines
  exec('ZREM', AGENDA, item)
  local name = string.sub(item, 2)
  if find(item, '^a') then stir(name) elseif permit(name) then review(permit(name)) end
end
serve_lines()

if not keeps then return pause end
local due = tonumber(exec('ZRANGE', AGENDA, 0, 0, 'WITHSCORES')[2])
pause = math.max(math.min(pause, (due or NEVER) - now), 0)
exec('SET', KEEPER, inbox .. ' ' .. int(now + pause), 'PX', int(pause + 500))
return pause
