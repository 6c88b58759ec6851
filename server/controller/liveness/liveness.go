// Package liveness is the controller's watch over hosts. It turns the evidence of the tree and of
// gossip into transitions, and moves hosts to the parents that they should have.
package liveness

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/gossip"
	"github.com/muster-fleet/muster/internal/enroll"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/server/controller"
	"github.com/muster-fleet/muster/server/placement"
)

// sweepsPerBeat is how often every host is looked at. That is what notices the passing of time, and
// operators' commands; a change of evidence is judged at once.
const sweepsPerBeat = 5

// Config is the same in every term.
type Config struct {
	Gossip *gossip.Pool
	// Heartbeat is the time between heartbeats in a small fleet.
	Heartbeat time.Duration
	// DisconnectedLimit is how long a host may be without a parent before that is an Alert.
	DisconnectedLimit time.Duration
}

// watch is the state of one term.
type watch struct {
	Config
	*controller.Term
	elected, balanced time.Time
	moving            map[string]time.Time
	// doubted are the hosts whose fate hangs on gossip, with when each was last probed.
	doubted map[string]time.Time
	// unanswered are those whose probe has just failed.
	unanswered map[string]bool
	probing    int
	probed     chan probe
}

type probe struct {
	host     string
	answered bool
}

// Run is a controller.Loop.
func (c Config) Run(ctx context.Context, term *controller.Term) {
	w := &watch{
		Config: c, Term: term, elected: time.Now(), balanced: time.Now(),
		moving: map[string]time.Time{}, doubted: map[string]time.Time{}, unanswered: map[string]bool{},
		probed: make(chan probe, limits.HostProbes),
	}
	sweep := time.NewTimer(0)
	defer sweep.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.Tree.Changes():
			w.examine(ctx, w.Tree.Changed())
		case <-w.Gossip.Changed():
			w.examine(ctx, slices.Collect(maps.Keys(w.doubted)))
		case first := <-w.probed:
			w.examine(ctx, w.collectProbes(first))
			clear(w.unanswered)
		case <-sweep.C:
			w.examine(ctx, w.everyHost())
			w.balance(ctx)
			sweep.Reset(w.heartbeat(w.View()) / sweepsPerBeat)
		}
	}
}

func (w *watch) heartbeat(state *fsm.State) time.Duration {
	return fanout.Interval(w.Heartbeat, state.Access.Agents())
}

func (w *watch) everyHost() []string {
	hosts := w.View().Hosts
	names := slices.DeleteFunc(w.Tree.Hosts(), func(name string) bool {
		_, recorded := hosts.Get(name)
		return recorded
	})
	for record := range hosts.All() {
		names = append(names, record.Name)
	}
	return names
}

// examine judges each of the named hosts, which must be distinct, and commits what it finds.
func (w *watch) examine(ctx context.Context, names []string) {
	state := w.View()
	s := sight{now: time.Now(), elected: w.elected, heartbeat: w.heartbeat(state), disconnectedLimit: w.DisconnectedLimit}
	var (
		record *statepb.Host
		events []*statepb.HostObservation
	)
	s.dead = func() bool { return w.dead(record, s.heartbeat) }
	for _, name := range names {
		record, _ = state.Hosts.Get(name)
		s.Evidence = w.Tree.Evidence(name)
		if record.GetStatus() != api.Host_Rebalancing {
			delete(w.moving, name)
		} else if w.moving[name].IsZero() {
			w.moving[name] = s.now
		}
		s.moving = w.moving[name]
		if s.Heard() || record.GetStatus() == api.Host_Down || record.GetStatus() == api.Host_Removed {
			delete(w.doubted, name)
		}
		if w.direct(state, record, s.Evidence) {
			events = append(events, judge(name, record, s)...)
		}
	}
	w.commit(ctx, events)
}

// direct tells an agent what its record asks of it, and reports whether the host is still one to judge.
func (w *watch) direct(state *fsm.State, record *statepb.Host, e fanout.Evidence) bool {
	if e.LinkState == nil {
		return true
	}
	if err := state.AdmitAgent(e.Peer.Name, e.Peer.Id); err != nil {
		// The agent may have enrolled since state was taken.
		if w.View().AdmitAgent(e.Peer.Name, e.Peer.Id) != nil {
			w.Tree.Dismiss(e.Stream, err.Error(), true)
		}
		return false
	}
	if e.Stream != record.GetAttachment().GetStream() {
		return true
	}
	switch record.Status {
	case api.Host_Down:
		// Only a new stream leads out of Down.
		w.Tree.Dismiss(e.Stream, "the host was declared Down", false)
	case api.Host_Rebalancing:
		if parent := placement.Locate(state, record.MovingTo); parent != nil {
			w.Tree.Move(e.Stream, parent)
		}
	}
	return true
}

// dead is true of a host that is out of the gossip pool and has just failed a probe. The probe
// spares one that is alive and has yet to rejoin, as every host has after the servers restart.
func (w *watch) dead(record *statepb.Host, heartbeat time.Duration) bool {
	member := gossip.Member{Name: enroll.GossipName(api.Rule_agent, record.Name), Address: record.Attachment.Facts.GossipAddress}
	probed := w.doubted[record.Name]
	w.doubted[record.Name] = probed
	switch {
	case w.Gossip.Alive(member.Name):
		return false
	case w.unanswered[record.Name]:
		return true
	case time.Since(probed) >= heartbeat && w.probing < limits.HostProbes:
		w.doubted[record.Name] = time.Now()
		w.probing++
		go func() { w.probed <- probe{record.Name, w.Gossip.Probe(member)} }()
	}
	return false
}

// collectProbes returns the hosts whose probes have failed.
func (w *watch) collectProbes(p probe) []string {
	for {
		w.probing--
		if !p.answered {
			w.unanswered[p.host] = true
		}
		select {
		case p = <-w.probed:
		default:
			return slices.Collect(maps.Keys(w.unanswered))
		}
	}
}

// balance moves a few hosts at a time, once the servers have had time to attach.
func (w *watch) balance(ctx context.Context) {
	state := w.View()
	if time.Since(w.balanced) >= w.Heartbeat && time.Since(w.elected) >= limits.SilentBeats*w.heartbeat(state) {
		w.balanced = time.Now()
		w.commit(ctx, placement.Survey(state, w.Tree.Attached).Drift(time.Now()))
	}
}

// commit writes events in as few commands as their size allows. What fails is judged again by the next sweep.
func (w *watch) commit(ctx context.Context, events []*statepb.HostObservation) {
	for len(events) > 0 {
		n := 0
		for bytes := 0; n < len(events) && bytes < limits.HostCommandBytes; n++ {
			bytes += events[n].SizeVT()
		}
		if _, err := w.Commit(ctx, fsm.Observe(events[:n])); err != nil {
			w.Log.Debug("could not record the status of hosts", "error", err)
			return
		}
		for _, seen := range events[:n] {
			delete(w.moving, seen.Name)
		}
		events = events[n:]
	}
}
