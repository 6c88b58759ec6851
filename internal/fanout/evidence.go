package fanout

import (
	"maps"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
)

// Evidence is what the controller knows of a host's latest stream. In the zero
// value, it has heard of none in this term. It must not be changed.
type Evidence struct {
	*nodepb.LinkState
	// Server is where the stream ends.
	Server string
	// Lost is when the agent stopped being heard, if it has.
	Lost time.Time
}

// Heard reports whether the agent's heartbeats are arriving.
func (e Evidence) Heard() bool { return e.LinkState != nil && e.Condition == nodepb.LinkState_heard }

// Open reports whether the stream is open, be it silent or not.
func (e Evidence) Open() bool { return e.Heard() || e.GetCondition() == nodepb.LinkState_silent }

// Parent returns the relay or server that the agent attached to.
func (e Evidence) Parent() *statepb.HostParent {
	if e.Relay != "" {
		return &statepb.HostParent{Name: e.Relay, Relay: true}
	}
	return &statepb.HostParent{Name: e.Server}
}

// Evidence returns the present evidence about a host.
func (r *Root) Evidence(host string) Evidence {
	r.mu.Lock()
	defer r.mu.Unlock()
	if to := r.hosts[host]; to != nil {
		return to.Evidence
	}
	return Evidence{}
}

// Hosts names every host of which there is evidence.
func (r *Root) Hosts() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.hosts))
}

// Changes yields a value when there is something for Changed. It serves one reader.
func (r *Root) Changes() <-chan struct{} { return r.changes }

// Changed names the hosts whose evidence has changed since the last call.
func (r *Root) Changed() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	hosts := slices.Collect(maps.Keys(r.changed))
	clear(r.changed)
	return hosts
}

// Attached reports whether a server has a stream to the controller.
func (r *Root) Attached(server string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.branches[server] != nil
}

// Move asks the agent on a stream to attach to another parent.
func (r *Root) Move(stream uint64, parent *nodepb.LinkParent) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if to := r.streams[stream]; to.usable() {
		to.branch.direct(&nodepb.LinkDirective{
			Targets: []*nodepb.LinkDirective_Target{{Stream: stream}},
			Action:  &nodepb.LinkDirective_Move{Move: parent},
		})
	}
}

// Dismiss closes a stream. Its agent reconnects, unless the dismissal is final,
// which also forgets the host.
func (r *Root) Dismiss(stream uint64, reason string, final bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	to := r.streams[stream]
	if to == nil {
		return
	}
	to.dismiss(reason, final)
	if final {
		r.forget(to)
	}
}

func (to *route) dismiss(reason string, final bool) {
	if to.Open() {
		to.branch.direct(&nodepb.LinkDirective{
			Targets: []*nodepb.LinkDirective_Target{{Stream: to.Stream}},
			Action:  &nodepb.LinkDirective_Dismiss{Dismiss: &nodepb.LinkDirective_Dismissal{Reason: reason, Final: final}},
		})
	}
}

// weigh takes in a server's word on one stream. A host has one stream that
// counts; any other is closed, and what comes from it is dropped.
func (r *Root) weigh(b *branch, state *nodepb.LinkState) {
	if known := r.streams[state.Stream]; known != nil {
		r.record(known, b, state)
		return
	}
	newcomer := &route{Evidence: Evidence{LinkState: state}, branch: b}
	if err := r.directory.Admit(state.Peer); err != nil {
		newcomer.dismiss(err.Error(), true)
		return
	}
	if incumbent := r.hosts[state.Peer.Name]; incumbent != nil {
		if !supersedes(newcomer.Evidence, incumbent.Evidence) {
			newcomer.dismiss("another agent is connected as "+state.Peer.Name+"; was this data folder copied?", false)
			return
		}
		incumbent.dismiss("the host has a newer stream", false)
		r.forget(incumbent)
	}
	to := new(route)
	r.hosts[state.Peer.Name], r.streams[state.Stream] = to, to
	r.record(to, b, state)
}

// supersedes decides between two streams of one host. Of two processes, the one
// that is connected stays for as long as it is heard, so that the copies of a
// cloned machine do not take turns. Wall clocks settle only what is left.
func supersedes(newcomer, incumbent Evidence) bool {
	switch {
	case newcomer.Hello.Started == incumbent.Hello.Started:
		return newcomer.Hello.Attempt > incumbent.Hello.Attempt
	case newcomer.Heard() || incumbent.Heard():
		return !incumbent.Heard()
	default:
		return newcomer.Hello.Started > incumbent.Hello.Started
	}
}

func (r *Root) record(to *route, b *branch, state *nodepb.LinkState) {
	wasListening := to.usable() && to.Heard()
	to.LinkState, to.Server, to.branch = state, b.server, b
	if to.Heard() {
		to.Lost = time.Time{}
	} else if to.Lost.IsZero() {
		to.Lost = time.Now()
	}
	if to.Heard() && !wasListening {
		r.wantOrders(to)
	}
	if !to.Open() {
		to.abandonQuestions()
	}
	r.changed[state.Peer.Name] = true
	signal(r.changes)
}

func (r *Root) forget(to *route) {
	to.abandonQuestions()
	delete(r.hosts, to.Peer.Name)
	delete(r.streams, to.Stream)
}

func (to *route) abandonQuestions() {
	for _, answer := range to.questions {
		close(answer)
	}
	to.questions = nil
}
