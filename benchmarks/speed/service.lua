-- For wrk: sends the lines of a file in turn. Each is a token, a space and a JSON body.
local requests, turn = {}, 0

function init(arguments)
  for line in io.lines(arguments[1]) do
    local token, body = line:match("^(%S+) (.*)$")
    local headers = { ["Content-Type"] = "application/json", Authorization = "Bearer " .. token }
    requests[#requests + 1] = wrk.format("POST", nil, headers, body)
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do errors = errors + count end
  print(summary.requests, summary.duration, errors, latency:percentile(50), latency:percentile(99),
    latency.max)
end
