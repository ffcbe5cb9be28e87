-- All that sealpipe asks of Redis for one detector's state. Each call is atomic, and can be repeated.
--
-- KEYS[1] is a hash of the entries. Its field "!" is the JSON below, so neither outlives the other.
-- KEYS[2] is a sorted set of the keys of timers and held records.
-- ARGV[1] is the call as JSON. The reply is a JSON object and a list of values.

local entries, order = KEYS[1], KEYS[2]
local call = cjson.decode(ARGV[1])
local stored = redis.call('HGET', entries, '!')
local state = stored and cjson.decode(stored)
local reply, values = {}, {}

local ABSENT = string.rep('\0', 8)
local CHUNK = 2000 -- Lua's stack holds 8,000 values.
local LONGEST_TICK, OUTAGE = 1000, 5000
-- Held records are adopted sooner than a replica is given up, since a repeat does no harm.
local ADOPT_AFTER = 10000

local function save()
  redis.call('HSET', entries, '!', cjson.encode(state))
end

-- Whether the latest commit that the caller has seen is still here.
local function is_whole()
  local reached = call.epoch == state.epoch and state.commits or state.ended[call.epoch] or -1
  return not state.is_lost and (call.epoch == '' or call.commits <= reached)
end

-- A replica that is gone holds no timer and cannot commit. It is listed while it has held records.
local function dismiss(replica)
  if not replica.is_gone and not replica.finished_at then
    state.lost_at = call.now
  end
  replica.is_gone = true
end

-- Silence is measured on a clock that runs only while Redis is in use, so an outage dismisses nobody.
local function tick()
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  local gap = now - state.ticked_at
  if gap > OUTAGE then
    state.restarted_at = call.now
  end
  state.ticked_at, state.clock = now, state.clock + math.max(0, math.min(gap, LONGEST_TICK))
  for _, replica in pairs(state.replicas) do
    if state.clock - replica.seen_at > replica.timeout then
      dismiss(replica)
    end
  end
end

local function pass_turn()
  table.remove(state.queue, 1)
  state.turn_began = state.clock
end

-- True if the caller has the turn or nobody has. Otherwise the caller is in the queue.
local function may_commit(me)
  me.lease = call.lease
  local is_changed = false
  while state.queue[1] and state.queue[1] ~= call.replica do
    local first = state.replicas[state.queue[1]]
    if first and not first.is_gone and state.clock - state.turn_began <= first.lease then
      break
    end
    pass_turn()
    is_changed = true
  end
  local is_queued = not state.queue[1]
  for _, id in ipairs(state.queue) do
    is_queued = is_queued or id == call.replica
  end
  if not is_queued then
    table.insert(state.queue, call.replica)
  end
  if is_changed or not is_queued then
    save()
  end
  return not state.queue[1] or state.queue[1] == call.replica
end

local function add(key, value)
  values[#values + 1] = key
  values[#values + 1] = value
end

local function in_chunks(first, length, step)
  for from = first, first + length - 1, CHUNK do
    step(from, math.min(from + CHUNK, first + length) - 1)
  end
  return first + length
end

-- On each new connection. An epoch begins with each run of Redis, and where it ended is kept, so
-- that new commits cannot cover up lost ones.
local function hello()
  if state and state.format ~= call.format then
    reply.format = state.format
    return 'other_format'
  end
  local is_torn = (redis.call('EXISTS', order) == 1) ~= (state ~= false)
  local is_known = state and (call.epoch == state.epoch or state.ended[call.epoch])
  state = state or {
    format = call.format, epoch = call.new_epoch, run = call.run, ended = {}, commits = 0, bytes = 0,
    clock = 0, ticked_at = 0, restarted_at = 0, lost_at = 0, replicas = {}, queue = {}, turn_began = 0,
  }
  local is_lost = is_torn or state.is_lost or not (is_whole() or state.accepted == call.run)
  if is_lost and not call.accepts_loss then
    -- Stops the replicas that cannot tell, unless the caller may just be from an older deployment.
    if is_known or is_torn or call.was_running then
      state.is_lost = true
      save()
    end
    return 'lost'
  end
  if is_lost then
    state.is_lost, state.accepted = nil, call.run
  end
  if is_lost or state.run ~= call.run then
    state.ended[state.epoch] = state.commits
    state.epoch, state.run = call.new_epoch, call.run
  end
  -- A commit that was denied a command halfway would not be undone, so each is tried here.
  redis.call('HSET', entries, '?', '')
  redis.call('HDEL', entries, '?')
  redis.call('ZREM', order, '?')
  redis.call('ZADD', order, 0, '!') -- Never removed, so that a missing set is a loss.
  save()
  return is_lost and 'loss_accepted'
end

local calls = {}

function calls.join()
  local is_alone = true
  for id, replica in pairs(state.replicas) do
    if id == call.replica then
      dismiss(replica)
    end
    is_alone = is_alone and (id == call.id or replica.is_gone or replica.has_left)
  end
  if is_alone then
    state.restarted_at = call.now
  end
  state.replicas[call.id] = { seen_at = state.clock, timeout = call.timeout, progress = 0, lease = 0 }
  save()
end

function calls.touch()
  save()
end

-- One that stops with input unread holds the timers until it is back, or its time is up.
function calls.leave(me)
  me.has_left = true
  me.is_gone = me.finished_at ~= nil or not me.has_met
  save()
end

function calls.meet(me)
  me.progress, me.has_met = call.progress, true
  me.finished_at = call.is_finished and (me.finished_at or state.clock) or nil
  reply.progress, reply.others = call.progress, 'finished'
  reply.restarted_at, reply.lost_at = state.restarted_at, state.lost_at
  for id, replica in pairs(state.replicas) do
    if not replica.is_gone and not replica.finished_at and replica ~= me then
      reply.progress = math.min(reply.progress, replica.progress)
      local is_heard = me.finished_at and replica.seen_at > me.finished_at and not replica.has_left
      reply.others = (is_heard or reply.others == 'running') and 'running' or 'silent'
    end
    if replica.is_gone or replica.has_left or state.clock - replica.seen_at > ADOPT_AFTER then
      if redis.call('ZRANGEBYLEX', order, '[o' .. id, '(o' .. id .. '\255', 'LIMIT', 0, 1)[1] then
        values[#values + 1] = id
      elseif replica.is_gone then
        state.replicas[id] = nil
      end
    end
  end
  save()
end

function calls.get()
  values[1] = redis.call('HGET', entries, ARGV[2])
end

function calls.range()
  for _, key in ipairs(redis.call('ZRANGEBYLEX', order, ARGV[2], ARGV[3], 'LIMIT', 0, call.limit)) do
    local value = redis.call('HGET', entries, key)
    if value then
      add(key, value)
    else
      redis.call('ZREM', order, key) -- Left by a loss that was accepted.
    end
  end
end

-- A module's entry has a key that starts with "d", and its expiry follows its stamp.
function calls.expired()
  local cursor, found = unpack(redis.call('HSCAN', entries, ARGV[2], 'MATCH', 'd*', 'COUNT', call.count))
  values[1] = cursor
  for at = 1, #found, 2 do
    local high, low = struct.unpack('>I4I4', found[at + 1], 9)
    if high * 2 ^ 32 + low < call.before then
      add(found[at], found[at + 1])
    end
  end
end

function calls.queue(me)
  return not may_commit(me) and 'wait'
end

-- ARGV[2] has the stamp of each key that was read. The parts that `call.lengths` counts follow.
function calls.commit(me)
  if me.stamp == call.stamp then
    return -- Only the reply was lost.
  end
  if not may_commit(me) then
    return 'wait'
  end
  local stamps, sub = ARGV[2], string.sub
  local first = in_chunks(3, call.lengths[1], function(from, to)
    local found = redis.call('HMGET', entries, unpack(ARGV, from, to))
    for at = from, to do
      local value, offset = found[at - from + 1], (at - 3) * 8
      if (value and sub(value, 1, 8) or ABSENT) ~= sub(stamps, offset + 1, offset + 8) then
        add(ARGV[at], value)
      end
    end
  end)
  if values[1] or call.is_abandoned then
    if call.wants_turn or state.queue[1] then
      state.queue[1], state.turn_began, reply.has_turn = call.replica, state.clock, true
      save()
    end
    return 'conflict'
  end
  -- A full Redis refuses only a script's first write, so the rest cannot fail halfway.
  for part, write in ipairs({ { 'HSET', entries }, { 'HDEL', entries }, { 'ZADD', order }, { 'ZREM', order } }) do
    first = in_chunks(first, call.lengths[part + 1], function(from, to)
      redis.call(write[1], write[2], unpack(ARGV, from, to))
    end)
  end
  if state.queue[1] then
    pass_turn()
  end
  me.stamp, state.commits, state.bytes = call.stamp, state.commits + 1, math.max(0, state.bytes + call.growth)
  save()
end

local function answer()
  if call.name == 'hello' then
    return hello()
  end
  if not state or not is_whole() or redis.call('EXISTS', order) == 0 then
    return 'lost'
  end
  tick()
  local me = state.replicas[call.replica]
  if call.name ~= 'join' then
    if not me or me.is_gone then
      return 'dismissed'
    end
    me.seen_at = state.clock
  end
  return calls[call.name](me)
end

reply.status = answer() or 'ok'
if state and reply.status ~= 'other_format' then
  reply.epoch, reply.commits, reply.bytes = state.epoch, state.commits, state.bytes
end
return { cjson.encode(reply), values }
