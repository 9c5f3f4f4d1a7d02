-- The Redis ledger. KEYS[1] begins every key, and ARGV[1] names the operation.
--
-- A full Redis refuses a script's first write if that could take memory, and none after it. So `add` begins with such
-- a write, and every other operation with one that only frees: producers are stopped while workers drain the backlog.

local root = KEYS[1]
local RUNS = root .. 'runs'      -- set of run ids
local BUSY = root .. 'busy'      -- those that have an open job
local TURNS = root .. 'turns'    -- runs that have a ready job, by when each was last served
local LEASES = root .. 'leases'  -- running jobs, by when the lease ends
local DELAYS = root .. 'delays'  -- released jobs, by when each is ready again
local CLOCKS = root .. 'clocks'  -- the counters that order jobs and turns
local TOTALS = root .. 'totals'  -- attempts and milliseconds by stage, for metrics
local PARTS = {
  'jobs',    -- id -> record, of each open job
  'dead',    -- id -> record
  'ages',    -- open jobs, by when each was added
  'plain',   -- ready jobs, in order
  'serial',  -- ready serial jobs, by since when
  'waits',   -- pair(blocker, waiter), in lexical order
  'counts',  -- running, done, turn, bulletin
}
local SWEEP_LIMIT = 1000

local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function key(run, part) return root .. 'run:' .. run .. ':' .. part end
local function pair(first, second) return first .. '\n' .. second end
local function unpair(both) return string.match(both, '^(.-)\n(.*)$') end
local function count(run, name) return tonumber(call('HGET', key(run, 'counts'), name) or 0) end
local function save(job) call('HSET', key(job.run, 'jobs'), job.id, cjson.encode(job)) end

local function load(run, id)
  local record = call('HGET', key(run, 'jobs'), id)
  return record and cjson.decode(record)
end

local function held(run, id, token)
  local job = load(run, id)
  return job and job.token == token and job
end

local function offer(job, since)
  call('ZADD', key(job.run, job.serial and 'serial' or 'plain'), job.serial and (since or now) or job.order, job.id)
  call('ZADD', TURNS, 'NX', count(job.run, 'turn'), job.run)
end

local function ready_in(run)
  return call('ZCARD', key(run, 'plain')) + call('ZCARD', key(run, 'serial'))
end

local function end_attempt(job, outcome)
  call('ZREM', LEASES, pair(job.run, job.id))
  call('HINCRBY', key(job.run, 'counts'), 'running', -1)
  call('HINCRBY', TOTALS, pair(job.stage, outcome), 1)
  call('HINCRBY', TOTALS, pair(job.stage, 'milliseconds'), math.max(now - job.began, 0))
  job.token, job.worker, job.began = nil, nil, nil
end

local function take_back(job, cause)
  end_attempt(job, 'lost')
  job.cause = cause
  save(job)
  offer(job, 0)
end

local function each_due(queue, act)
  for _, both in ipairs(call('ZRANGEBYSCORE', queue, '-inf', now, 'LIMIT', 0, SWEEP_LIMIT)) do
    call('ZREM', queue, both)
    local job = load(unpair(both))
    if job then act(job) end
  end
end

local function sweep(lost_cause)
  each_due(DELAYS, offer)
  each_due(LEASES, function(job) take_back(job, lost_cause) end)
end

local function add(new, after)
  local run, id = new.run, new.id
  call('SADD', RUNS, run)
  call('SADD', BUSY, run)
  local job = load(run, id)
  if job then
    if job.serial and job.token then
      job.again = true
      save(job)
    end
    return
  end
  call('HDEL', key(run, 'dead'), id)
  job = {run = run, id = id, stage = new.stage, serial = new.serial, body = new.body, attempts = 0, blockers = 0}
  job.order = call('HINCRBY', CLOCKS, 'order', 1) - (new.lead or 0)
  for _, blocker in ipairs(after) do
    if call('HEXISTS', key(run, 'jobs'), blocker) == 1 then
      job.blockers = job.blockers + call('ZADD', key(run, 'waits'), 0, pair(blocker, id))
    end
  end
  save(job)
  call('ZADD', key(run, 'ages'), now, id)
  if job.blockers == 0 then offer(job) end
end

local function free_waiters(run, blocker)
  local from, to = '[' .. blocker .. '\n', '(' .. blocker .. '\v'
  for _, both in ipairs(call('ZRANGEBYLEX', key(run, 'waits'), from, to)) do
    call('ZREM', key(run, 'waits'), both)
    local job = load(run, select(2, unpair(both)))
    if job then
      job.blockers = job.blockers - 1
      save(job)
      if job.blockers == 0 then offer(job) end
    end
  end
end

local function next_of(run, coalesce)
  local plain = call('ZRANGE', key(run, 'plain'), 0, 0)[1]
  local serial = call('ZRANGE', key(run, 'serial'), 0, 0, 'WITHSCORES')
  if serial[1] and (not plain or tonumber(serial[2]) <= now - coalesce) then
    call('ZREM', key(run, 'serial'), serial[1])
    return load(run, serial[1])
  elseif plain then
    call('ZREM', key(run, 'plain'), plain)
    return load(run, plain)
  end
end

local operations = {}

function operations.add(jobs)
  for _, new in ipairs(cjson.decode(jobs)) do add(new, new.after) end
end

function operations.claim(worker, token, lease, coalesce, lost_cause)
  sweep(lost_cause)
  while true do
    local run = call('ZPOPMIN', TURNS)[1]
    if not run then return false end
    local job = next_of(run, coalesce)
    local turn = call('HINCRBY', CLOCKS, 'turn', 1)
    call('HSET', key(run, 'counts'), 'turn', turn)
    if ready_in(run) > 0 then call('ZADD', TURNS, turn, run) end
    if job then  -- unless Redis has evicted it
      job.token, job.worker, job.began, job.again, job.attempts = token, worker, now, nil, job.attempts + 1
      save(job)
      call('ZADD', LEASES, now + lease, pair(run, job.id))
      call('HINCRBY', key(run, 'counts'), 'running', 1)
      return {job.body, job.attempts, job.cause or ''}
    end
  end
end

function operations.heartbeat(run, id, token, lease)
  if not held(run, id, token) then return 0 end
  call('ZREM', LEASES, pair(run, id))
  return call('ZADD', LEASES, now + lease, pair(run, id))
end

-- With a cause, the job is kept as a dead letter.
function operations.finish(run, id, token, following, cause)
  local job = held(run, id, token)
  if not job then return end
  end_attempt(job, cause and 'buried' or 'done')
  call('HDEL', key(run, 'jobs'), id)
  call('ZREM', key(run, 'ages'), id)
  if cause then
    call('HSET', key(run, 'dead'), id, cjson.encode({body = job.body, cause = cause}))
  else
    call('HINCRBY', key(run, 'counts'), 'done', 1)
  end
  free_waiters(run, id)
  operations.add(following)
  if job.again then add(job, {}) end
  if call('HLEN', key(run, 'jobs')) == 0 then call('SREM', BUSY, run) end
end

function operations.release(run, id, token, cause, delay, counts)
  local job = held(run, id, token)
  if not job then return end
  end_attempt(job, counts == '1' and 'failed' or 'postponed')
  job.cause, job.attempts = cause, job.attempts - 1 + counts
  save(job)
  call('ZADD', DELAYS, now + delay, pair(run, id))
end

function operations.expire(worker, cause)
  for _, both in ipairs(call('ZRANGE', LEASES, 0, -1)) do
    local job = load(unpair(both))
    if job and job.worker == worker then take_back(job, cause) end
  end
end

function operations.ready(most, lost_cause)
  sweep(lost_cause)
  local ready = 0
  for _, run in ipairs(call('ZRANGE', TURNS, 0, most - 1)) do ready = ready + ready_in(run) end
  return math.min(ready, tonumber(most))
end

function operations.progress_of(run)
  local open, running = call('HLEN', key(run, 'jobs')), count(run, 'running')
  return {open - running, running, count(run, 'done'), call('HLEN', key(run, 'dead'))}
end

function operations.progress()
  local rows = {}
  for _, run in ipairs(call('SMEMBERS', RUNS)) do rows[#rows + 1] = {run, unpack(operations.progress_of(run))} end
  return rows
end

function operations.job_ids(run) return {call('HKEYS', key(run, 'jobs')), call('HKEYS', key(run, 'dead'))} end

function operations.lags()
  local rows = {}
  for _, run in ipairs(call('SMEMBERS', BUSY)) do
    local added = call('ZRANGE', key(run, 'ages'), 0, 0, 'WITHSCORES')[2]
    if added then rows[#rows + 1] = {run, math.max(now - added, 0)} end
  end
  return rows
end

function operations.publish(run, bulletin)
  if call('HDEL', key(run, 'counts'), 'bulletin') + call('SISMEMBER', RUNS, run) > 0 then
    call('HSET', key(run, 'counts'), 'bulletin', bulletin)
  end
end

function operations.bulletin(run) return call('HGET', key(run, 'counts'), 'bulletin') or '' end

function operations.totals() return call('HGETALL', TOTALS) end

function operations.dead_letters(run) return call('HVALS', key(run, 'dead')) end

function operations.forget(run)
  call('SREM', RUNS, run)
  call('SREM', BUSY, run)
  call('ZREM', TURNS, run)
  for _, part in ipairs(PARTS) do call('UNLINK', key(run, part)) end
  for _, queue in ipairs({LEASES, DELAYS}) do
    for _, both in ipairs(call('ZRANGE', queue, 0, -1)) do
      if unpair(both) == run then call('ZREM', queue, both) end
    end
  end
end

return operations[ARGV[1]](unpack(ARGV, 2))
