package host

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// After returns the record that an observation turns host into, times aside, and whether the
// observation applies. host is nil if there is no record yet.
func After(host *statepb.Host, seen *statepb.HostObservation) (*statepb.Host, bool) {
	to, ok := Next(host.GetStatus(), seen.Event)
	if !ok || seen.From != host.GetStatus() {
		return host, false
	}
	next := &statepb.Host{Name: seen.Name}
	if host != nil {
		next = host.CloneVT()
	}
	next.Status = to
	switch seen.Event {
	case api.HostTransition_AgentConnected:
		next.Attachment, next.SaidGoodbye, next.Placed = seen.Attachment, false, false
	case api.HostTransition_RebalanceCompleted:
		next.Attachment = seen.Attachment
	case api.HostTransition_StartAgentRebalance:
		next.MovingTo, next.Placed = seen.MovingTo, seen.Placed
	case api.HostTransition_RebalanceFailed:
		next.Placed = false
	}
	next.SaidGoodbye = next.SaidGoodbye || seen.SaidGoodbye
	if to != api.Host_Rebalancing {
		next.MovingTo = nil
	}
	return next, true
}

// Observe applies one event, and reports whether the host's status accepted it. An event that
// leaves the status as it was is not recorded in the history.
func (s *State) Observe(tx *txn.Tx, seen *statepb.HostObservation) bool {
	host, _ := s.hosts.Get(seen.Name)
	next, ok := After(host, seen)
	if !ok {
		return false
	}
	if next.Status != seen.From {
		next.Since, next.WallSince = int64(tx.Now), tx.Wall.UnixNano()
		if seen.From == api.Host_Up {
			next.LeftUp = next.Since
		}
		s.remember(tx, Change{Name: seen.Name, From: seen.From, To: next.Status, Event: seen.Event, Reason: seen.Reason})
	}
	s.hosts.Set(seen.Name, next)
	return true
}

func (s *State) remember(tx *txn.Tx, change Change) {
	if len(change.Reason) > limits.HostReasonBytes {
		change.Reason = strings.ToValidUTF8(change.Reason[:limits.HostReasonBytes], "")
	}
	history := s.History(change.Name)
	kept := history[max(len(history)+1-limits.HostHistory, 0):]
	// Clipping makes append copy, as clones share the history.
	s.histories.Set(change.Name, append(slices.Clip(kept), &api.HostTransition{
		From: change.From, Event: change.Event, To: change.To, Time: timestamppb.New(tx.Wall), Reason: change.Reason,
	}))
	s.changes = append(s.changes, change)
	emit(tx, change.Name, change.To.String(), change.Event.String()+": "+change.Reason)
}

func emit(tx *txn.Tx, name, kind, detail string) {
	tx.Emit(txn.Event{Topic: api.Event_host, Key: name, Kind: kind, Detail: detail})
}
