-- Holds single requests, also on kept-alive connections, which `set maxconn` would let through.

local BACKEND = "business"
local POLL_MS = 2

---@type boolean
local holding = false

---@param applet table
---@param status integer
local function answer(applet, status)
    applet:set_status(status)
    applet:add_header("content-length", "0")
    applet:start_response()
end

core.register_action("insitu-wait", { "http-req" }, function()
    while holding do
        core.msleep(POLL_MS)
    end
end)

-- Answers once nothing is in flight. The first pause lets a request that has just passed
-- `insitu-wait` on another thread reach the backend's count.
core.register_service("insitu-hold", "http", function(applet)
    holding = true
    repeat
        core.msleep(POLL_MS)
    until not holding or core.backends[BACKEND]:get_stats().scur == 0
    answer(applet, holding and 200 or 409)
end)

core.register_service("insitu-release", "http", function(applet)
    holding = false
    answer(applet, 200)
end)
