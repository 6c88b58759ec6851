package host

import "github.com/muster-fleet/muster/api"

// Next returns the status that an event leads to, and whether the status accepts the event.
func Next(from api.Host_Status, event api.HostTransition_Event) (api.Host_Status, bool) {
	to, ok := transitions[from][event]
	return to, ok
}

// transitions is the host state machine of Apache CloudStack, plus Alert to Down on HostDown,
// without which a crashed host would stay in Alert for ever. Removed accepts no event.
var transitions = map[api.Host_Status]map[api.HostTransition_Event]api.Host_Status{
	api.Host_none: {
		api.HostTransition_AgentConnected: api.Host_Connecting,
	},
	api.Host_Creating: {
		api.HostTransition_AgentConnected: api.Host_Connecting,
		api.HostTransition_Error:          api.Host_Error,
	},
	api.Host_Connecting: {
		api.HostTransition_AgentConnected:       api.Host_Connecting,
		api.HostTransition_Ready:                api.Host_Up,
		api.HostTransition_PingTimeout:          api.Host_Alert,
		api.HostTransition_ShutdownRequested:    api.Host_Disconnected,
		api.HostTransition_HostDown:             api.Host_Alert,
		api.HostTransition_Ping:                 api.Host_Connecting,
		api.HostTransition_ManagementServerDown: api.Host_Disconnected,
		api.HostTransition_AgentDisconnected:    api.Host_Alert,
	},
	api.Host_Up: {
		api.HostTransition_PingTimeout:          api.Host_Alert,
		api.HostTransition_AgentDisconnected:    api.Host_Alert,
		api.HostTransition_ShutdownRequested:    api.Host_Disconnected,
		api.HostTransition_HostDown:             api.Host_Down,
		api.HostTransition_Ping:                 api.Host_Up,
		api.HostTransition_AgentConnected:       api.Host_Connecting,
		api.HostTransition_ManagementServerDown: api.Host_Disconnected,
		api.HostTransition_StartAgentRebalance:  api.Host_Rebalancing,
		api.HostTransition_Remove:               api.Host_Removed,
	},
	api.Host_Disconnected: {
		api.HostTransition_PingTimeout:          api.Host_Alert,
		api.HostTransition_AgentConnected:       api.Host_Connecting,
		api.HostTransition_Ping:                 api.Host_Up,
		api.HostTransition_HostDown:             api.Host_Down,
		api.HostTransition_ManagementServerDown: api.Host_Disconnected,
		api.HostTransition_WaitedTooLong:        api.Host_Alert,
		api.HostTransition_Remove:               api.Host_Removed,
		api.HostTransition_AgentDisconnected:    api.Host_Disconnected,
	},
	api.Host_Down: {
		api.HostTransition_AgentConnected:       api.Host_Connecting,
		api.HostTransition_Remove:               api.Host_Removed,
		api.HostTransition_ManagementServerDown: api.Host_Down,
		api.HostTransition_AgentDisconnected:    api.Host_Down,
		api.HostTransition_PingTimeout:          api.Host_Down,
	},
	api.Host_Alert: {
		api.HostTransition_AgentConnected:       api.Host_Connecting,
		api.HostTransition_Ping:                 api.Host_Up,
		api.HostTransition_Remove:               api.Host_Removed,
		api.HostTransition_ManagementServerDown: api.Host_Alert,
		api.HostTransition_AgentDisconnected:    api.Host_Alert,
		api.HostTransition_ShutdownRequested:    api.Host_Disconnected,
		api.HostTransition_HostDown:             api.Host_Down,
	},
	api.Host_Rebalancing: {
		api.HostTransition_RebalanceFailed:      api.Host_Disconnected,
		api.HostTransition_RebalanceCompleted:   api.Host_Connecting,
		api.HostTransition_ManagementServerDown: api.Host_Disconnected,
		api.HostTransition_AgentConnected:       api.Host_Connecting,
		api.HostTransition_AgentDisconnected:    api.Host_Rebalancing,
	},
	api.Host_Error: {
		api.HostTransition_AgentConnected: api.Host_Connecting,
	},
}
