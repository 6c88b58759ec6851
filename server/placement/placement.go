// Package placement decides which parent each host should have. Relays take every host that they
// have room for, and the servers share the rest, relays included.
package placement

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/limits"
)

// relayPrefix tells a relay from a server of the same name.
const relayPrefix = "relay/"

// Layout is the tree at one moment. It serves one plan, which is a list of StartAgentRebalance events.
type Layout struct {
	state *fsm.State
	// servers and relays are the parents that can take hosts.
	servers, relays []*parent
	byName          map[string]*parent
	moving          int
	plan            []*statepb.HostObservation
}

type parent struct {
	*statepb.HostParent
	children int
}

// Survey counts the children of each server for which attached is true, and of each relay that is
// Up and not in maintenance. A host on its way to a parent counts as there.
func Survey(state *fsm.State, attached func(server string) bool) *Layout {
	l := &Layout{state: state, byName: map[string]*parent{}}
	for _, server := range state.Access.Servers() {
		if attached(server.Name) {
			l.servers = append(l.servers, &parent{HostParent: &statepb.HostParent{Name: server.Name}})
		}
	}
	for host := range state.Hosts.All() {
		if isRelay(host) && host.Status == api.Host_Up && !host.Maintenance {
			l.relays = append(l.relays, &parent{HostParent: &statepb.HostParent{Name: host.Name, Relay: true}})
		}
	}
	for _, p := range slices.Concat(l.servers, l.relays) {
		l.byName[key(p.HostParent)] = p
	}
	for host := range state.Hosts.All() {
		var at *statepb.HostParent
		switch host.Status {
		case api.Host_Up, api.Host_Connecting:
			at = host.Attachment.Parent
		case api.Host_Rebalancing:
			at = host.MovingTo
			l.moving++
		}
		if p := l.byName[key(at)]; p != nil {
			p.children++
		}
	}
	return l
}

// Drift plans the moves that the controller makes unasked. They are few at a time, stop short of
// perfect balance, and spare hosts that an operator placed, a run holds, or that lately failed to move.
func (l *Layout) Drift(now time.Time) []*statepb.HostObservation {
	budget := max(limits.HostMoves, l.state.Hosts.Len()/20) - l.moving
	for host := range l.state.Hosts.All() {
		if len(l.plan) >= budget {
			break
		}
		to, why := l.better(host, func(from *parent) int {
			if from.Relay {
				return 1 + from.children/4
			}
			return limits.HostImbalance + from.children/4
		})
		placed := host.Placed && l.parentOf(host) != nil
		if to != nil && !placed && !l.state.HostInUse(host.Name) && !l.failedLately(host, now) {
			l.move(host, to, why)
		}
	}
	return l.plan
}

// Even plans the moves after which parents of one kind differ by at most one child.
func (l *Layout) Even(actor string) []*statepb.HostObservation {
	for host := range l.state.Hosts.All() {
		if to, why := l.better(host, func(*parent) int { return 1 }); to != nil {
			l.move(host, to, actor+" rebalanced the fleet: "+why)
		}
	}
	return l.plan
}

// Move plans to move each of hosts to the named parent or, if that is empty, to the best other one.
func (l *Layout) Move(actor string, hosts []*statepb.Host, name string) ([]*statepb.HostObservation, error) {
	named := l.byName[name]
	if named == nil {
		named = l.byName[relayPrefix+name]
	}
	if name != "" && named == nil {
		return nil, api.Errorf(api.Error_not_found, "%.80q is neither a healthy server nor a relay that is Up and out of maintenance", name)
	}
	for _, host := range hosts {
		from, to := l.parentOf(host), named
		if to == nil {
			to = l.best(host, from)
		}
		switch {
		case host.Status != api.Host_Up:
			return nil, api.Errorf(api.Error_conflict, "%s is %s, and only a host that is Up can move; add status=Up to the selector", host.Name, host.Status)
		case to == nil:
			return nil, api.Errorf(api.Error_conflict, "there is no other parent for %s to move to", host.Name)
		case to == from:
			continue
		case to.Relay && isRelay(host):
			return nil, api.Errorf(api.Error_conflict, "%s is a relay, and its parent must be a server", host.Name)
		case to.Relay && to.children >= limits.RelayChildren:
			return nil, api.Errorf(api.Error_too_large, "the relay %s can have at most %d children", to.Name, limits.RelayChildren)
		}
		l.move(host, to, actor+" moved it").Placed = true
	}
	return l.plan, nil
}

// better returns a parent that host should move to, if there is one, and why. It leaves relays
// alone, since to move one is to move all its children.
func (l *Layout) better(host *statepb.Host, tolerance func(from *parent) int) (*parent, string) {
	if host.Status != api.Host_Up || isRelay(host) {
		return nil, ""
	}
	from := l.parentOf(host)
	switch to := l.best(host, from); {
	case to == nil:
		return nil, ""
	case from == nil && host.Attachment.Parent.Relay:
		return to, "its relay is out of service"
	case from == nil:
		return nil, "" // Its server is lost, and the agent will choose another.
	case to.Relay && !from.Relay:
		return to, "a relay has room for it"
	case to.Relay == from.Relay && from.children-to.children > tolerance(from):
		return to, "its parent has more than its share"
	default:
		return nil, ""
	}
}

// best returns the least loaded parent for host besides its own.
func (l *Layout) best(host *statepb.Host, own *parent) *parent {
	if relay := leastLoaded(l.relays, own); relay != nil && relay.children < limits.RelayChildren && !isRelay(host) {
		return relay
	}
	return leastLoaded(l.servers, own)
}

func leastLoaded(parents []*parent, except *parent) (least *parent) {
	for _, p := range parents {
		if p != except && (least == nil || p.children < least.children) {
			least = p
		}
	}
	return least
}

func (l *Layout) move(host *statepb.Host, to *parent, why string) *statepb.HostObservation {
	if from := l.parentOf(host); from != nil {
		from.children--
	}
	to.children++
	seen := &statepb.HostObservation{
		Name: host.Name, From: api.Host_Up, Event: api.HostTransition_StartAgentRebalance, MovingTo: to.HostParent,
		Reason: fmt.Sprintf("from %s to %s: %s", host.Attachment.Parent.Name, to.Name, why),
	}
	l.plan = append(l.plan, seen)
	return seen
}

func (l *Layout) failedLately(host *statepb.Host, now time.Time) bool {
	var until time.Time
	pause := limits.HostMoveRetry
	for _, t := range l.state.Hosts.History(host.Name) {
		if t.Event == api.HostTransition_RebalanceFailed {
			until, pause = t.Time.AsTime().Add(pause), min(4*pause, limits.MaxHostMoveRetry)
		}
	}
	return now.Before(until)
}

func (l *Layout) parentOf(host *statepb.Host) *parent {
	return l.byName[key(host.Attachment.GetParent())]
}

func key(p *statepb.HostParent) string {
	if p.GetRelay() {
		return relayPrefix + p.Name
	}
	return p.GetName()
}

func isRelay(host *statepb.Host) bool { return host.Attachment.GetFacts().GetRelayAddress() != "" }

// Locate returns where a parent listens, or nil if it is no longer one.
func Locate(state *fsm.State, p *statepb.HostParent) *nodepb.LinkParent {
	if p.Relay {
		if relay, ok := state.Hosts.Get(p.Name); ok && isRelay(relay) {
			return &nodepb.LinkParent{Name: p.Name, Address: relay.Attachment.Facts.RelayAddress, Relay: true}
		}
	} else if server, ok := state.Access.Node(api.Rule_server, p.Name); ok {
		return &nodepb.LinkParent{Name: p.Name, Address: server.Address}
	}
	return nil
}
