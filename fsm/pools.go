package fsm

import (
	"iter"
	"net"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/fsm/pool"
	"github.com/muster-fleet/muster/internal/txn"
)

// followHosts carries a command's changes to hosts into the pools.
func (s *State) followHosts(tx *txn.Tx, command *statepb.HostCommand) {
	var names []string
	for _, seen := range command.GetObserve().GetObservations() {
		names = append(names, seen.Name)
	}
	s.Pools.FollowHosts(tx, poolFleet{s.Hosts}, names...)
}

// poolFleet shows the inventory to pools.
type poolFleet struct{ hosts *host.State }

func (f poolFleet) Host(name string) (pool.Host, bool) {
	record, ok := f.hosts.Get(name)
	if !ok || record.Status == api.Host_Removed {
		return pool.Host{}, false
	}
	ip, _, _ := net.SplitHostPort(record.Attachment.GetFacts().GetGossipAddress())
	return pool.Host{Host: host.Subject(record), IP: ip, Down: record.Status == api.Host_Down, Maintenance: record.Maintenance}, true
}

func (f poolFleet) Names() iter.Seq[string] {
	return func(yield func(string) bool) {
		for record := range f.hosts.All() {
			if !yield(record.Name) {
				return
			}
		}
	}
}
