// Package raftstore replicates a state machine with hashicorp/raft.
//
// Commands proposed at the same moment share one log entry, which the leader
// stamps with cluster time. Reads are linearizable. Followers replace a dead or
// frozen leader without waiting for Raft's own timers, and a leader that closes
// hands over first. The package knows nothing of what the commands mean.
//
// docs/storage.md describes the files, and the faults of the libraries that
// this package works around.
package raftstore

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/muster-fleet/muster/raftstore/internal/disk"
)

// Config describes one server.
type Config struct {
	// ID must be new whenever Dir is: a server that has lost its data has
	// forgotten its votes, and must not pass for the one that cast them.
	ID string
	// Address is where peers reach Network.
	Address string
	Dir     string
	Network Network
	Logger  hclog.Logger
	// ElectionTimeout is how long a leader may be silent before it is replaced.
	// Zero means DefaultElectionTimeout.
	ElectionTimeout time.Duration
	// SnapshotEntries is the most entries between snapshots. The log is kept
	// back to the snapshot before the latest. Zero means the default.
	SnapshotEntries uint64

	faults disk.Faults
}

// Network connects servers. It must admit only servers of this cluster. The
// store closes it.
type Network interface {
	net.Listener
	// Dial checks that the peer is id. The error of a refused dial matches
	// syscall.ECONNREFUSED. ctx bounds the dial only.
	Dial(ctx context.Context, id, address string) (net.Conn, error)
}

// Stamp is the time of one log entry.
type Stamp struct {
	Term uint64
	// Time is cluster time. It never falls, never outruns real time, and stands
	// still while there is no leader.
	Time time.Duration
	// Wall is the leader's clock, for display only.
	Wall time.Time
}

// Machine is the replicated state. Its methods are called one at a time.
type Machine[R any] interface {
	// Apply applies one entry and returns a result for each command. An entry
	// without commands is a tick. It may keep the commands but not change them,
	// and must not keep the slice of them. The store copies the results before
	// the next call. An error stops the store.
	Apply(stamp Stamp, commands [][]byte) ([]R, error)
	// NextDeadline returns the cluster time of the earliest pending timer.
	NextDeadline() (time.Duration, bool)
	// Snapshot must be cheap. The function it returns runs concurrently with
	// Apply and Restore.
	Snapshot() func(io.Writer) error
	// Restore replaces the state with what a snapshot wrote.
	Restore(io.Reader) error
}

// Errors, for errors.Is.
var (
	// ErrNotLeader means that the request had no effect, and belongs with the leader.
	ErrNotLeader = errors.New("this server is not the leader")
	// ErrBusy means that the command was not queued. Try again later.
	ErrBusy = errors.New("too many writes are waiting")
	// ErrTooLarge refuses a command over MaxCommandBytes.
	ErrTooLarge = errors.New("the command is too large")
	// ErrUnknownOutcome means that the request may have taken effect, or may yet.
	ErrUnknownOutcome = errors.New("the outcome is unknown")
	// ErrUnknownServer refuses an id that is not in the cluster.
	ErrUnknownServer = errors.New("no such server")
	// ErrAddressInUse refuses to add a server at the address of another.
	ErrAddressInUse = errors.New("the address is taken")
	// ErrNoQuorum refuses a change for which too few voters are reachable.
	ErrNoQuorum = errors.New("too few servers are reachable")
	// ErrLocked means that another process has the data folder.
	ErrLocked = disk.ErrLocked
	// ErrCorrupt means that stored data fails its checksum or is missing.
	ErrCorrupt = disk.ErrCorrupt
	// ErrNewer means that a folder, entry or snapshot is in a later format.
	ErrNewer = disk.ErrNewer
)

const (
	// MaxCommandBytes bounds one command.
	MaxCommandBytes = 8 << 20
	// DefaultElectionTimeout suits servers within some tens of milliseconds of each other.
	DefaultElectionTimeout = 250 * time.Millisecond

	// defaultSnapshotEntries keeps the replay after a restart well under a second.
	defaultSnapshotEntries = 32768
	// commitNotice is how soon, within a factor of two, idle followers hear of a commit.
	commitNotice = 12 * time.Millisecond
	// appendEntries bounds the entries that Raft loads for one request.
	appendEntries = 32
)

func (c Config) withDefaults() Config {
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	if c.ElectionTimeout == 0 {
		c.ElectionTimeout = DefaultElectionTimeout
	}
	if c.SnapshotEntries == 0 {
		c.SnapshotEntries = defaultSnapshotEntries
	}
	if c.faults == nil {
		c.faults = diskFaults()
	}
	return c
}

// patience is how long a working peer or disk may take to answer.
func (c Config) patience() time.Duration { return 5 * c.ElectionTimeout }

func (c Config) raft() *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID = raft.ServerID(c.ID)
	config.Logger = c.Logger.Named("raft")
	// Raft's timers are the fallback behind takeover.go.
	config.HeartbeatTimeout = 2 * c.ElectionTimeout
	config.ElectionTimeout = config.HeartbeatTimeout
	config.LeaderLeaseTimeout = config.HeartbeatTimeout
	config.CommitTimeout = commitNotice
	config.MaxAppendEntries = appendEntries
	config.BatchApplyCh = true
	config.ShutdownOnRemove = false
	config.NoLegacyTelemetry = true
	// snapshot.go decides when to snapshot and what to keep.
	config.SnapshotThreshold = math.MaxUint64
	config.TrailingLogs = math.MaxUint64
	return config
}
