package replica

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/raftstore"
)

// machine lets raftstore drive the state, and others read it meanwhile.
type machine struct {
	feed *feed
	tx   txn.Tx // reused, for its slice of events

	mu    sync.Mutex
	state *fsm.State
	// view is a clone of state, made only when asked for: it makes the next writes copy.
	view atomic.Pointer[fsm.State]
}

func (m *machine) Apply(stamp raftstore.Stamp, encoded [][]byte) ([]fsm.Result, error) {
	commands := make([]*statepb.Command, len(encoded))
	for i, data := range encoded {
		commands[i] = &statepb.Command{}
		if err := commands[i].UnmarshalVT(data); err != nil {
			return nil, fmt.Errorf("decode a command in the log: %w", err)
		}
	}
	m.tx = txn.Tx{Now: stamp.Time, Wall: stamp.Wall, Events: m.tx.Events[:0]}

	m.mu.Lock()
	m.view.Store(nil)
	results, err := m.state.Apply(&m.tx, commands)
	m.mu.Unlock()

	m.feed.publish(m.tx.Events)
	return results, err
}

func (m *machine) NextDeadline() (time.Duration, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.NextDeadline()
}

func (m *machine) Snapshot() func(io.Writer) error { return m.current().Save }

func (m *machine) Restore(snapshot io.Reader) error {
	state, err := fsm.Load(snapshot)
	if err != nil {
		return err
	}
	m.mu.Lock()
	m.view.Store(nil)
	m.state = state
	m.mu.Unlock()

	m.feed.reset(state.Revision())
	return nil
}

func (m *machine) current() *fsm.State {
	if view := m.view.Load(); view != nil {
		return view
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.view.Load() == nil {
		m.view.Store(m.state.Clone())
	}
	return m.view.Load()
}
