package raftstore

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// never is the deadline when no timer is pending.
const never = time.Duration(math.MaxInt64)

// replica is the machine as Raft's FSM.
type replica[R any] struct {
	store    *Store[R]
	machine  Machine[R]
	commands [][]byte // reused for each entry

	time        atomic.Int64 // the last stamp applied
	deadline    atomic.Int64 // the machine's earliest timer
	loggedBytes atomic.Int64 // since the last snapshot
	snapshotDue signal
}

// Apply implements raft.FSM. Results go straight to the callers, not through
// Raft's futures, which can hang and would cost a goroutine each.
func (r *replica[R]) Apply(entry *raft.Log) any {
	if r.store.ctx.Err() != nil {
		return nil
	}
	results, void, err := r.apply(entry)
	if err != nil {
		r.store.fail(fmt.Errorf("apply log entry %d: %w", entry.Index, err))
		return nil
	}
	r.advance(entry.Index)
	if reign := r.store.reign.Load(); reign != nil {
		reign.landed(entry.Data, results, void || entry.Term != reign.term)
	}
	return nil
}

// apply reports void for an entry that has no effect because it was stamped in
// another term, by a clock that knew nothing of the stamps since.
func (r *replica[R]) apply(entry *raft.Log) (results []R, void bool, err error) {
	r.loggedBytes.Add(int64(len(entry.Data)))
	stamp, commands, err := decodeEntry(entry.Data, r.commands[:0])
	r.commands = commands
	defer clear(commands)
	if err != nil || stamp.Term != entry.Term {
		return nil, stamp.Term != 0, err
	}
	if results, err = r.machine.Apply(stamp, commands); err != nil {
		return nil, false, err
	}
	if len(results) != len(commands) {
		return nil, false, fmt.Errorf("%d commands gave %d results", len(commands), len(results))
	}
	r.time.Store(int64(stamp.Time))
	r.noteDeadline()
	return results, false, nil
}

// StoreConfiguration implements raft.ConfigurationStore, without which a read
// or a snapshot after a change of members would wait for the next command.
func (r *replica[R]) StoreConfiguration(index uint64, _ raft.Configuration) {
	if r.store.ctx.Err() == nil {
		r.advance(index)
	}
}

func (r *replica[R]) advance(index uint64) {
	r.store.applied.Store(index)
	if reign := r.store.reign.Load(); reign != nil {
		reign.reads.advanced.raise()
	}
	if r.needsSnapshot() {
		r.snapshotDue.raise()
	}
}

func (r *replica[R]) noteDeadline() {
	deadline, pending := r.machine.NextDeadline()
	if !pending {
		deadline = never
	}
	r.deadline.Store(int64(deadline))
}
