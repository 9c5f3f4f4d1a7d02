-- Whose turn it is to sweep. KEYS[1] begins every key, and ARGV[1] names the operation.

local STATE = KEYS[1] .. 'state'  -- token, due, server, memo, stranded, swept
local NAMES = KEYS[1] .. 'names'  -- digests of the addresses at which workers reach this broker

local call = redis.call
local time = call('TIME')
local now = time[1] + time[2] / 1e6

local function is_due() return now >= tonumber(call('HGET', STATE, 'due') or 0) end
local function holds(token) return call('HGET', STATE, 'token') == token end

-- This changes nothing, but after one write a full Redis allows the rest.
local function begin_writing() call('HDEL', STATE, '') end

local operations = {}

function operations.attend(name, doubt)
  begin_writing()
  if call('SADD', NAMES, name) == 1 or doubt == '1' then call('HDEL', STATE, 'token', 'memo') end
  call('HSETNX', STATE, 'swept', now)
  return is_due() and 1 or 0
end

function operations.take(token, lease)
  if not is_due() then return false end
  begin_writing()
  -- A server that has restarted, or a replica that has taken over, may lack the last writes and has another id.
  local info = redis.pcall('INFO', 'server')
  local server = type(info) == 'string' and string.match(info, 'run_id:(%w+)') or ''
  if call('HGET', STATE, 'server') ~= server then call('HDEL', STATE, 'memo') end
  call('HSET', STATE, 'token', token, 'due', now + lease, 'server', server)
  return {call('HGET', STATE, 'memo') or '', tostring(now)}
end

function operations.renew(token, lease)
  begin_writing()
  if holds(token) then call('HSET', STATE, 'due', now + lease) end
end

function operations.finish(token, pause, memo, stranded)
  if not holds(token) then return end
  call('HDEL', STATE, 'token')
  call('HSET', STATE, 'due', now + pause, 'memo', memo, 'stranded', stranded, 'swept', now)
end

function operations.names() return call('SMEMBERS', NAMES) end

function operations.last()
  local state = call('HMGET', STATE, 'stranded', 'swept')
  return {state[1] or '0', tostring(math.max(now - (state[2] or now), 0))}
end

return operations[ARGV[1]](unpack(ARGV, 2))
