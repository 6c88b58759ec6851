package lockstep

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/hostset"
	"github.com/muster-fleet/muster/internal/limits"
)

// tracker drives one run.
type tracker struct {
	term *term
	run  *run.Run
	// secrets is an encoded HostOrder with nothing else in it.
	secrets []byte
	// interval is the time between repeats, and patience the silence that makes a host unreachable.
	interval, patience time.Duration
	sinceRepeat        time.Duration

	// order is the encoded Order for tallies, and ordered is their hosts together.
	order      []byte
	tallies    []*tally
	ordered    hostset.Set
	cancelling bool
	// lastWord is the highest that has been taken up.
	lastWord uint64
	// repeats counts, for each host of the wave that is silent, the orders repeated since it last spoke.
	repeats map[uint32]int
	// shown is the highest percentage that anyone has been told.
	shown uint32
}

func newTracker(t *term, r *run.Run) *tracker {
	k := &tracker{term: t, interval: limits.OrderInterval, patience: run.UnreachableAfter(r.Spec.Options), repeats: map[uint32]int{}}
	if k.patience < 2*limits.MissedOrders*k.interval {
		k.interval = beat
	}
	var err error
	if k.secrets, err = unseal(t.state, r.Spec); err != nil {
		t.logger.Error("cannot decrypt the secrets of a run; the steps that use them will fail", "run", r.Spec.Id, "error", err)
	}
	return k
}

// follow takes up a later version of the run, and orders at once whatever it changes.
func (k *tracker) follow(r *run.Run) {
	if r == k.run {
		return
	}
	if k.run != nil && k.run.Status.Wave != r.Status.Wave {
		clear(k.repeats)
	}
	k.run = r
	var tallies []*tally
	for _, word := range r.Status.Words {
		switch {
		case r.OnAgents(word):
			tally := k.tally(word.Number)
			if tally == nil {
				tally = newTally(word)
			}
			tally.word = word
			tallies = append(tallies, tally)
		case word.Number > k.lastWord && run.ByController(r.Step(word.Step)):
			k.term.working.Go(func() { k.term.carryOut(r, word) })
		}
	}
	k.lastWord = r.Status.LastWord
	if slices.Equal(tallies, k.tallies) && k.cancelling == r.Cancelling() {
		return
	}

	order := &nodepb.Order{Run: r.Spec.Id, Sequence: r.Status.Sequence, ReportInterval: durationpb.New(k.interval)}
	before := k.ordered
	k.tallies, k.cancelling, k.ordered = tallies, r.Cancelling(), nil
	for _, tally := range tallies {
		word, step := tally.word, r.Step(tally.word.Step)
		order.Words = append(order.Words, &nodepb.Word{
			Number: word.Number, Step: word.Step, Attempt: word.Attempt, Spec: step, Scope: r.Scope(step),
			Cancel: k.cancelling, Again: r.IsCleanup(word.Step) && !step.Once, RerunUnknown: step.Idempotent || r.Status.RerunUnknown,
		})
		k.ordered = hostset.Union(k.ordered, word.Hosts)
	}
	k.order = encode(order)
	k.send(hostset.Union(before, k.ordered))
}

func (k *tracker) tally(word uint64) *tally {
	if at, ok := slices.BinarySearchFunc(k.tallies, word, func(t *tally, word uint64) int { return cmp.Compare(t.word.Number, word) }); ok {
		return k.tallies[at]
	}
	return nil
}

func (k *tracker) send(hosts hostset.Set) {
	targets := make([]fanout.Target, 0, hostset.Len(hosts))
	for index := range hostset.All(hosts) {
		targets = append(targets, k.target(index))
	}
	k.term.send(k.order, targets)
}

func (k *tracker) target(index uint32) fanout.Target {
	name, state := k.run.Spec.Hosts[index], k.term.state
	var private nodepb.HostOrder
	for _, tally := range k.tallies {
		if hostset.Has(tally.word.Hosts, index) {
			private.Words = append(private.Words, tally.word.Number)
		}
	}
	if len(private.Words) == 0 {
		return fanout.Target{Host: name}
	}
	if !k.run.Spec.Options.GetReadOnly() {
		private.Token = run.LockOn(state.Locks, name).GetToken()
	}
	if record, ok := state.Hosts.Get(name); ok {
		private.Labels = host.Labels(record)
	}
	// Two encoded messages, one after the other, read as one.
	return fanout.Target{Host: name, Private: append(encode(&private), k.secrets...)}
}

// find returns the index of a host that has words.
func (k *tracker) find(name string) (uint32, bool) {
	index, ok := slices.BinarySearch(k.run.Spec.Hosts, name)
	return uint32(index), ok && hostset.Has(k.ordered, uint32(index))
}

func (k *tracker) resend(names []string) {
	var targets []fanout.Target
	for _, name := range names {
		if index, ok := k.find(name); ok {
			targets = append(targets, k.target(index))
		}
	}
	k.term.send(k.order, targets)
}

// hear takes in a report, and returns false if its host has no words.
func (k *tracker) hear(name string, report *nodepb.Report) bool {
	index, ok := k.find(name)
	if !ok {
		return false
	}
	delete(k.repeats, index)
	for _, word := range report.Words {
		if tally := k.tally(word.Word); tally != nil {
			tally.note(index, sightingOf(word))
		}
	}
	return true
}

func (k *tracker) heardAll() bool {
	return !slices.ContainsFunc(k.tallies, func(t *tally) bool { return len(t.seen) < t.hosts })
}

// beat repeats the order, when that is due, to the hosts that owe a result.
func (k *tracker) beat() {
	if k.sinceRepeat += beat; k.sinceRepeat < k.interval {
		return
	}
	k.sinceRepeat = 0
	var owing hostset.Set
	for index := range hostset.All(k.ordered) {
		if !slices.ContainsFunc(k.tallies, func(t *tally) bool { return t.owes(index) }) {
			continue
		}
		if why := k.lost(index); why != "" {
			for _, tally := range k.tallies {
				tally.note(index, run.Sighting{Result: api.RunHost_unreachable, ExitCode: -1, Error: why})
			}
			continue
		}
		k.repeats[index]++
		owing = hostset.Append(owing, index)
	}
	k.send(owing)
}

// lost says why a host is unreachable, if it is. One that is away for a step has until that step's deadline.
func (k *tracker) lost(index uint32) string {
	missed := k.repeats[index]
	if missed < limits.MissedOrders {
		return ""
	}
	for _, tally := range k.tallies {
		if step := k.run.Step(tally.word.Step); run.Disconnects(step) && tally.owes(index) && !k.cancelling {
			if tally.word.Deadline != 0 {
				return ""
			}
			return fmt.Sprintf("it did not come back within %v", step.Timeout.AsDuration())
		}
	}
	if time.Duration(missed)*k.interval < k.patience {
		return ""
	}
	return fmt.Sprintf("it answered no order for %v; the step may have run", k.patience)
}

func (k *tracker) observe(word uint64, index uint32) run.Sighting {
	sighting := run.Unobserved(word, index)
	if tally := k.tally(word); tally != nil {
		if seen, ok := tally.seen[index]; ok {
			sighting = seen
		}
	}
	// The latest repeat may yet be answered.
	sighting.Unresponsive = k.repeats[index] > limits.MissedOrders
	return sighting
}

func (k *tracker) commitBarriers() {
	for _, tally := range k.tallies {
		if tally.results == tally.hosts && !tally.committed {
			tally.committed = true
			barrier := &statepb.Barrier{Run: k.run.Spec.Id, Word: tally.word.Number, Outcomes: tally.outcomes()}
			k.term.working.Go(func() { k.term.commit(barrier) })
		}
	}
}

// carryOut does the work of a word that is for the controller, and commits its barrier.
func (t *term) carryOut(r *run.Run, word *statepb.OpenWord) {
	step, hosts := r.Step(word.Step), r.Names(word.Hosts)
	ctx, cancel := context.WithTimeout(t.ctx, cmp.Or(step.Timeout.AsDuration(), limits.SilenceTimeout))
	defer cancel()
	var err error
	switch {
	case step.GetMute() != nil:
		err = t.silencer.Mute(ctx, r.Spec.Id, step.Id, hosts, step.GetMute())
	case step.GetUnmute() != nil:
		err = t.silencer.Unmute(ctx, r.Spec.Id, hosts)
	default:
		err = t.drain(ctx, r, word)
	}
	barrier := &statepb.Barrier{Run: r.Spec.Id, Word: word.Number}
	if err != nil {
		barrier.Outcomes = []*statepb.HostOutcome{{Hosts: word.Hosts, Result: api.RunHost_failed, ExitCode: -1, Error: oneLine(err.Error())}}
	}
	if t.ctx.Err() == nil {
		t.commit(barrier)
	}
}
