// Package run is the engine that takes a plan through waves of hosts in lockstep.
//
// A run takes the locks of a wave's hosts in one commit, and opens a word for each step whose needs
// are met. The controller orders the words and commits a Barrier for each once all its hosts have
// a result, which opens the words that follow. After the steps comes the cleanup (`finally`), and
// then the locks are released. A run that waits holds nothing, so runs cannot deadlock.
package run

import (
	"iter"
	"math"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/table"
	"github.com/muster-fleet/muster/internal/txn"
)

// State holds every run. The runs that it returns never change.
type State struct {
	lastOrder uint64
	voters    *statepb.Voters

	runs          table.Table[string, *Run]
	active        table.Table[rank, *Run]
	finished      table.Table[uint64, *Run] // in the order in which they ended
	finishedBytes int
	timers        table.Timers[string]

	failures []Failure
}

// rank is the order in which runs get hosts: by falling priority, then by arrival.
type rank struct {
	lateness uint32
	order    uint64
}

func (r rank) less(other rank) bool {
	if r.lateness != other.lateness {
		return r.lateness < other.lateness
	}
	return r.order < other.order
}

// Failure is a step with an alert that has failed for good on a host.
type Failure struct {
	Run, Workflow string
	Step          *api.Step
	Host, Error   string
}

// New returns a state with no runs.
func New() *State {
	return &State{
		runs:     table.New[string, *Run](),
		active:   table.NewFunc[rank, *Run](rank.less),
		finished: table.New[uint64, *Run](),
		timers:   table.NewTimers(func(a, b string) bool { return a < b }),
	}
}

// Clone returns an independent state in constant time.
func (s *State) Clone() *State {
	return &State{
		lastOrder: s.lastOrder, voters: s.voters, finishedBytes: s.finishedBytes,
		runs: s.runs.Clone(), active: s.active.Clone(), finished: s.finished.Clone(), timers: s.timers.Clone(),
	}
}

// Save writes the state to a snapshot.
func (s *State) Save(w *table.Writer) {
	w.Write(&statepb.RunCounters{LastOrder: s.lastOrder, Voters: s.voters})
	table.WriteList(w, func(yield func(*statepb.RunSpec) bool) {
		for r := range s.runs.Values() {
			yield(r.Spec)
			w.Write(r.Status)
			table.WriteList(w, r.steps.Values())
			table.WriteList(w, r.outcomes.Values())
		}
	})
}

// Load fills a new state from what Save wrote.
func (s *State) Load(reader *table.Reader) {
	var counters statepb.RunCounters
	reader.Read(&counters)
	s.lastOrder, s.voters = counters.LastOrder, counters.Voters
	for spec := range table.ReadList[statepb.RunSpec](reader) {
		r := newRun(spec)
		reader.Read(r.Status)
		for step := range table.ReadList[statepb.StepStatus](reader) {
			r.putStep(step)
		}
		for outcome := range table.ReadList[statepb.HostOutcome](reader) {
			r.outcomes.Set(r.outcomes.Len(), outcome)
		}
		s.put(r)
	}
}

// Get returns a run.
func (s *State) Get(id string) (*Run, error) {
	if r, ok := s.runs.Get(id); ok {
		return r, nil
	}
	return nil, api.Errorf(api.Error_not_found, "there is no run %.64q; `muster run list` shows those that are kept", id)
}

// All ranges over every run that is kept.
func (s *State) All() iter.Seq[*Run] { return s.runs.Values() }

// Active ranges over the runs that are not over.
func (s *State) Active() iter.Seq[*Run] { return s.active.Values() }

// Voters returns what the state was last told of the voting servers.
func (s *State) Voters() *statepb.Voters { return s.voters }

// TakeFailures returns, and forgets, the failures since the last call.
func (s *State) TakeFailures() []Failure {
	failures := s.failures
	s.failures = nil
	return failures
}

// NextDeadline returns when Expire next has work, and whether it ever will. The age of finished
// runs is left out, so that they do not keep an idle cluster writing.
func (s *State) NextDeadline() (time.Duration, bool) { return s.timers.Next() }

// Expire ends every delay and wait that has run out, and forgets the runs that are too old.
func (s *State) Expire(tx *txn.Tx, world World) {
	for id, due := s.timers.Due(tx.Now); due; id, due = s.timers.Due(tx.Now) {
		r, _ := s.runs.Get(id)
		e := (&turn{State: s, World: world, tx: tx}).edit(r)
		e.expire()
		e.commit()
		e.schedule()
	}
	s.prune(tx.Now)
}

// prune never drops the latest run for its size alone: its caller has yet to read the result.
func (s *State) prune(now time.Duration) {
	for _, oldest, ok := s.finished.First(); ok; _, oldest, ok = s.finished.First() {
		tooMany := s.finished.Len() > limits.FinishedRuns || s.finished.Len() > 1 && s.finishedBytes > limits.FinishedRunBytes
		if !tooMany && now-time.Duration(oldest.Status.Ended) < limits.FinishedRunAge {
			return
		}
		s.remove(oldest)
	}
}

// put stores a run in place of any other of its id.
func (s *State) put(r *Run) {
	if old, ok := s.runs.Get(r.Spec.Id); ok {
		s.remove(old)
	}
	s.runs.Set(r.Spec.Id, r)
	s.timers.Move(r.Spec.Id, 0, r.deadline())
	if r.Over() {
		s.finished.Set(r.Status.Order, r)
		s.finishedBytes += r.bytes()
	} else {
		s.active.Set(r.rank(), r)
	}
}

func (s *State) remove(r *Run) {
	s.runs.Delete(r.Spec.Id)
	s.timers.Move(r.Spec.Id, r.deadline(), 0)
	if r.Over() {
		s.finished.Delete(r.Status.Order)
		s.finishedBytes -= r.bytes()
	} else {
		s.active.Delete(r.rank())
	}
}

func (s *State) nextOrder() uint64 {
	s.lastOrder++
	return s.lastOrder
}

func (r *Run) rank() rank {
	return rank{math.MaxUint32 - r.Spec.Options.GetPriority(), r.Status.Order}
}
