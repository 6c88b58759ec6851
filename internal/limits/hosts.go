package limits

import "time"

// The inventory.
const (
	// Hosts bounds the inventory at five times the largest fleet measured.
	Hosts = 50_000
	// HostWordBytes bounds a label's name and its value, which may be a DNS name.
	HostWordBytes = 253
	// HostLabels bounds the labels from an agent, and those from operators.
	HostLabels = 64
	// HostFactsBytes bounds what an agent says about itself, which is stored.
	// It has room for HostLabels labels of the largest size.
	HostFactsBytes = 40 << 10
	// HostHistory is how many transitions each host keeps: about ten outages.
	HostHistory = 32
	// HostReasonBytes bounds the evidence stored with a transition, and the
	// reason for maintenance.
	HostReasonBytes = 512
	// HostCommandBytes is the size at which a batch of transitions is
	// proposed, so that a fleet reconnecting does not hold up other writes.
	HostCommandBytes = 128 << 10
)

// Liveness. The times that follow from the heartbeat are counted in
// heartbeats, so that they stretch with it.
const (
	// Heartbeat is the default time between an agent's heartbeats.
	Heartbeat = 500 * time.Millisecond
	// HeartbeatHosts is the fleet size above which the heartbeat slows in
	// proportion, which keeps the cluster's heartbeat load constant.
	HeartbeatHosts = 500
	// MinHeartbeat and MaxHeartbeat are as fast and as slow as it gets.
	MinHeartbeat = 50 * time.Millisecond
	MaxHeartbeat = 5 * time.Second
	// SilentBeats without a word make a child silent. An order is fresh for
	// as long after the heartbeat that it echoes.
	SilentBeats = 4
	// AbandonBeats without a word make a child leave its parent. It is above
	// SilentBeats, because reconnecting costs more than an Alert does.
	AbandonBeats = 6
	// ReconnectBeats is how long a host that lost its parent has to find
	// another before gossip may condemn it. It covers AbandonBeats, the longest
	// pause between attempts, and a frozen server tried on the way.
	ReconnectBeats = 16
	// DisconnectedLimit is how long a host may by default stay Disconnected
	// without having said goodbye.
	DisconnectedLimit = 30 * time.Second
	// GoodbyeWait is how long a stopping agent waits for its goodbye to be heard.
	GoodbyeWait = 2 * time.Second
	// GoodbyeMemory is how long a server remembers how a stream ended, to tell
	// a new controller.
	GoodbyeMemory = time.Minute
	// HostProbes bounds the gossip probes that the controller has in flight.
	HostProbes = 512
)

// The tree.
const (
	// OrderBytes bounds the part of an order that all its targets share.
	OrderBytes = 1 << 20
	// OrderPrivateBytes bounds the part of an order that is for one host.
	OrderPrivateBytes = 256 << 10
	// ReportBytes bounds one report from an agent.
	ReportBytes = 1 << 20
	// LinkFrameBytes is the size at which a batch is sent. With one more
	// order on top, a frame stays well below RequestBytes.
	LinkFrameBytes = 1 << 20
	// AgentQueueBytes bounds what waits to be sent to or from one agent.
	AgentQueueBytes = 8 << 20
	// BranchQueueBytes bounds what waits to be sent to or from a server or a
	// relay, and the reports that wait for the controller.
	BranchQueueBytes = 64 << 20
	// BatchGapPerChild, times a node's children, is the least time between its
	// messages upwards. It is about what a child's report takes to receive, so a
	// barrier's reports go up in a few batches however many they are, and a lone
	// report waits for nothing. MaxBatchGap bounds the delay that this adds.
	BatchGapPerChild = 20 * time.Microsecond
	MaxBatchGap      = 20 * time.Millisecond
	// RelayChildren bounds the children of one relay, within the usual limit
	// of 1,024 open files.
	RelayChildren = 500
	// HostMoves bounds the hosts that the controller moves at once of its own
	// accord, so that nearly all of a fleet is Up while it is rebalanced.
	HostMoves = 64
	// HostImbalance is how many hosts one parent may have above another of
	// its kind before the controller evens them out unasked.
	HostImbalance = 32
	// HostMoveRetry is how long the controller leaves a host alone after a
	// move of it has failed. It is four times as long for each earlier failure
	// in the host's history, up to MaxHostMoveRetry.
	HostMoveRetry    = 15 * time.Second
	MaxHostMoveRetry = time.Hour
)
