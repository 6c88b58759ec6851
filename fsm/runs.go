package fsm

import (
	"iter"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/internal/txn"
)

// World returns what runs see of the rest of the state.
func (s *State) World() run.World { return run.World{Locks: s.Locks, Fleet: fleet{s.Hosts}} }

// runTimers gives runs their world when their timers fire.
type runTimers struct{ *State }

func (s runTimers) NextDeadline() (time.Duration, bool) { return s.Runs.NextDeadline() }

func (s runTimers) Expire(tx *txn.Tx) { s.Runs.Expire(tx, s.World()) }

// fleet shows the inventory to runs.
type fleet struct{ hosts *host.State }

func (f fleet) Host(name string) (run.Host, bool) {
	if record, ok := f.hosts.Get(name); ok {
		return fleetHost(record)
	}
	return run.Host{}, false
}

func (f fleet) Hosts() iter.Seq[run.Host] {
	return func(yield func(run.Host) bool) {
		for record := range f.hosts.All() {
			if h, ok := fleetHost(record); ok && !yield(h) {
				return
			}
		}
	}
}

func (f fleet) Label(name, key string) string {
	record, _ := f.hosts.Get(name)
	return host.Labels(record)[key]
}

func fleetHost(record *statepb.Host) (run.Host, bool) {
	return run.Host{
		Name: record.Name, Status: record.Status.String(), Up: record.Status == api.Host_Up, LeftUp: time.Duration(record.LeftUp),
	}, record.Status != api.Host_Removed
}
