package liveness

import (
	"cmp"
	"fmt"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/limits"
)

// sight is all that the controller knows of one host beyond its record.
type sight struct {
	fanout.Evidence
	now time.Time
	// elected is when this term began, and moving when it first saw the host Rebalancing.
	elected, moving time.Time
	// heartbeat is the present time between heartbeats.
	heartbeat         time.Duration
	disconnectedLimit time.Duration
	// dead is gossip's verdict. Asking may start a probe, so it is asked last.
	dead func() bool
}

// judge returns the events that bring a record, which may be nil, level with the evidence.
// It looks at levels alone, so it makes up for any change of evidence that was missed.
func judge(name string, record *statepb.Host, s sight) (events []*statepb.HostObservation) {
	for {
		seen := s.next(record)
		if seen == nil {
			return events
		}
		seen.Name, seen.From = name, record.GetStatus()
		after, ok := host.After(record, seen)
		if !ok || after.EqualVT(record) {
			return events
		}
		events, record = append(events, seen), after
	}
}

func event(e api.HostTransition_Event, format string, args ...any) *statepb.HostObservation {
	return &statepb.HostObservation{Event: e, Reason: fmt.Sprintf(format, args...)}
}

func (s sight) next(record *statepb.Host) *statepb.HostObservation {
	attachment := record.GetAttachment()
	if s.LinkState != nil && s.Stream != attachment.GetStream() {
		if s.Open() || cmp.Or(cmp.Compare(s.Hello.Started, attachment.GetWallStarted()), cmp.Compare(s.Hello.Attempt, attachment.GetAttempt())) > 0 {
			return s.connected(record)
		}
		s.Evidence = fanout.Evidence{} // of a stream that ended before the recorded one began
	}
	switch {
	case attachment == nil || record.SaidGoodbye || record.Status == api.Host_Down || record.Status == api.Host_Removed:
		return nil
	case s.GetCondition() == nodepb.LinkState_goodbye:
		return goodbye(record)
	case record.Status == api.Host_Rebalancing && s.past(s.moving, limits.ReconnectBeats):
		return event(api.HostTransition_RebalanceFailed, "it did not reach %s within %v", record.MovingTo.GetName(), limits.ReconnectBeats*s.heartbeat)
	case !s.Heard():
		return s.absent(record)
	case !s.Ready || record.Status == api.Host_Up:
		return nil
	case record.Status == api.Host_Connecting:
		return event(api.HostTransition_Ready, "its agent has sent its facts and its journal")
	default:
		return event(api.HostTransition_Ping, "its heartbeats are reaching %s again", attachment.Parent.Name)
	}
}

// connected judges a stream that the record does not have yet.
func (s sight) connected(record *statepb.Host) *statepb.HostObservation {
	status, parent := record.GetStatus(), s.Parent()
	seen := event(api.HostTransition_AgentConnected, "its agent attached to %s", parent.Name)
	switch {
	case status == api.Host_Rebalancing && parent.EqualVT(record.MovingTo):
		seen.Event = api.HostTransition_RebalanceCompleted
	case status == api.Host_Rebalancing && s.Hello.Cause == nodepb.LinkHello_move_failed:
		return event(api.HostTransition_RebalanceFailed, "it could not attach to %s: %s", record.MovingTo.GetName(), s.Hello.Detail)
	case status == api.Host_Up && s.Hello.Cause == nodepb.LinkHello_parent_lost:
		// The agent found a new parent before the controller had missed the old one.
		return event(api.HostTransition_ManagementServerDown, "its agent lost its parent %s: %s", record.Attachment.Parent.Name, s.Hello.Detail)
	}
	seen.Attachment = &statepb.HostAttachment{
		Stream: s.Stream, Parent: parent, Facts: s.Hello.Facts, WallStarted: s.Hello.Started, Attempt: s.Hello.Attempt,
	}
	return seen
}

func goodbye(record *statepb.Host) *statepb.HostObservation {
	seen := event(api.HostTransition_ShutdownRequested, "its agent said goodbye")
	seen.SaidGoodbye = true
	switch record.Status {
	case api.Host_Rebalancing:
		seen.Event = api.HostTransition_RebalanceFailed
	case api.Host_Disconnected:
		seen.Event = api.HostTransition_AgentDisconnected
	}
	return seen
}

// absent judges a host whose agent is not heard, and has not said goodbye.
func (s sight) absent(record *statepb.Host) *statepb.HostObservation {
	// After a takeover, servers need a moment to say what they know, and gossip to settle.
	settled := s.past(s.elected, limits.SilentBeats)
	if s.LinkState == nil && !settled {
		return nil
	}
	// A host has the benefit of the doubt for longer when the fault was its parent's.
	parent, lost := record.Attachment.Parent.Name, cmp.Or(s.Lost, s.elected)
	seen, allowance := event(api.HostTransition_ManagementServerDown, "its parent %s stopped, or was lost", parent), limits.ReconnectBeats
	switch s.GetCondition() {
	case nodepb.LinkState_silent:
		seen, allowance = event(api.HostTransition_PingTimeout, "%s has had no heartbeat from it for %v", parent, limits.SilentBeats*s.heartbeat), 0
	case nodepb.LinkState_broken:
		seen, allowance = event(api.HostTransition_AgentDisconnected, "its stream to %s broke without a goodbye", parent), limits.SilentBeats
	}
	switch to, ok := host.Next(record.Status, seen.Event); {
	case ok && to != record.Status:
		return seen
	case record.Status == api.Host_Rebalancing:
		return nil
	case settled && s.past(lost, allowance) && s.dead():
		return event(api.HostTransition_HostDown, "gossip has declared it dead, it did not answer a probe at %s, and %s",
			record.Attachment.Facts.GossipAddress, seen.Reason)
	case record.Status == api.Host_Disconnected && s.now.Sub(lost) >= s.disconnectedLimit:
		return event(api.HostTransition_WaitedTooLong, "it has not found a new parent in %v", s.disconnectedLimit)
	default:
		return nil
	}
}

func (s sight) past(start time.Time, beats int) bool {
	return s.now.Sub(start) >= time.Duration(beats)*s.heartbeat
}
