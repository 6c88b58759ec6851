package limits

import "time"

// Pools.
const (
	// Pools bounds the pools of a cluster; every change to a host is held against each.
	Pools = 256
	// PoolWorkers leaves each worker at least four slots.
	PoolWorkers = 1000
	// PoolSlots is the size of the table that external codes index. It can never change.
	PoolSlots = 4096
	// WorkerNumber is the highest; six digits of a code are already most of an SMS access code.
	WorkerNumber = 999_999
	// PoolCodes bounds the kinds of code in a pool, so that those of a request need no allocation.
	PoolCodes = 16
	// PoolPlaces bounds the places of one code, and the patterns of initial requests.
	PoolPlaces = 32
	// PoolTextBytes bounds a place, a pattern, a path or an address in a pool file.
	PoolTextBytes = 512
	// DefaultPins is max_pins unless a pool says otherwise, and Pins the most that it may say. A
	// router loads all pins in one answer.
	DefaultPins = 2_000_000
	Pins        = 10_000_000
	// PinJournal is how many changes to pins a router may fall behind before it must load them all.
	PinJournal = 1 << 17
	// DefaultPinIdle outlasts a person's reply to an SMS.
	DefaultPinIdle = 30 * time.Minute
	// MinPinIdle keeps a router's reports, four in that time, from flooding the log.
	MinPinIdle = 100 * time.Millisecond
	// MintedDigits bounds the length of a minted code: 256 bits in hex.
	MintedDigits = 64
)

// Routers.
const (
	// PoolRouters bounds the routers of a pool. Each writes to the log once a second.
	PoolRouters = 1000
	// RouterLease is how long a router that has crashed can hold up new pins.
	RouterLease = 5 * time.Second
	// RouterReport is the longest time between a router's reports, which renew its lease.
	RouterReport = time.Second
	// ReportPins bounds the used pins in one report; the rest follow at once.
	ReportPins = 1 << 16
	// RouteWait is how long a request may wait for a pin or a verdict. It outlasts RouterLease.
	RouteWait = 8 * time.Second
	// RouteReplays is how often an idempotent request is sent again after a worker dropped it.
	RouteReplays = 2
	// SearchedBodyBytes is how much of a body is held in memory and searched for codes.
	SearchedBodyBytes = 1 << 20
	// CheckFailures and CheckPasses are the checks in a row that change a router's verdict.
	CheckFailures = 3
	CheckPasses   = 2
	// MinCheckInterval keeps checks from becoming load.
	MinCheckInterval = 10 * time.Millisecond
)

// The proxy.
const (
	// ProxyHeaderBytes bounds the head of a request or a response, and its trailers.
	ProxyHeaderBytes = 32 << 10
	// ProxyReplayBytes is the largest body that is held whole, so that it can be sent again.
	ProxyReplayBytes = 64 << 10
	// ProxyConnections bounds the clients served at once; more wait to be accepted.
	ProxyConnections = 1 << 15
	// ProxyIdleConnections bounds the unused connections kept to one worker.
	ProxyIdleConnections = 1024
	// ProxyWorkerIdle is how long such a connection is kept.
	ProxyWorkerIdle = 30 * time.Second
	// ProxyDial bounds a connection to a worker, with its TLS handshake. It allows for one lost SYN.
	ProxyDial = 3 * time.Second
	// ProxyInterim bounds the 1xx responses before a final one.
	ProxyInterim = 16
)
