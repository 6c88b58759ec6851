package steps

import (
	"fmt"
	"time"

	"github.com/muster-fleet/muster/api/nodepb"
)

// A run is what this host knows of one run. The Runner's mutex guards it.
type run struct {
	*nodepb.JournalRun
	id       string
	attempts []*attempt          // in the order of their starts
	latest   map[uint32]*attempt // by step
	live     map[*attempt]bool   // those without a result

	order  *order      // the last one; it holds secrets, so is never stored
	answer *time.Timer // a report that is being held back
}

// An order is the controller's order as it concerns this host.
type order struct {
	host    *nodepb.HostOrder
	words   map[uint64]*nodepb.Word
	expires time.Time // it starts nothing from then on
}

// An attempt is a word that has been started.
type attempt struct {
	*nodepb.JournalAttempt
	run     *run
	index   int
	stop    chan struct{} // closed to kill it
	stopped bool
}

func newRun(id string) *run {
	return &run{JournalRun: &nodepb.JournalRun{}, id: id, latest: map[uint32]*attempt{}, live: map[*attempt]bool{}}
}

func (r *run) add(entry *nodepb.JournalAttempt) *attempt {
	a := &attempt{JournalAttempt: entry, run: r, index: len(r.attempts)}
	r.attempts = append(r.attempts, a)
	r.latest[a.Step] = a
	if a.Result == nil {
		a.stop, r.live[a] = make(chan struct{}), true
	}
	return a
}

// active reports whether the controller may still be waiting for this host.
func (r *run) active() bool { return len(r.Words) > 0 || len(r.live) > 0 }

func (a *attempt) kill() {
	if !a.stopped {
		a.stopped = true
		close(a.stop)
	}
}

// run returns a run from memory, or else brings it there.
func (r *Runner) run(id string) (*run, error) {
	if known, ok := r.runs[id]; ok {
		return known, nil
	}
	stored, err := r.journal.readRun(id)
	if err == nil {
		r.runs[id] = stored
	}
	return stored, err
}

// judge applies the rules at nodepb.Word. It returns nil for a word that may be started.
func (r *Runner) judge(run *run, word *nodepb.Word) *nodepb.WordReport {
	report := &nodepb.WordReport{Word: word.GetNumber()}
	last := run.latest[word.GetStep()]
	switch {
	case last == nil:
	case last.Result == nil && last.Word == word.GetNumber():
		report.State, report.Progress = nodepb.WordReport_running, readProgress(last.ProgressFile)
		return report
	case last.Result == nil:
		report.Error = "an earlier attempt at this step is still alive"
		return report
	case last.Word == word.GetNumber(),
		last.Result.GetState() == nodepb.WordReport_succeeded && !word.GetAgain(),
		last.Result.GetState() == nodepb.WordReport_unknown && !word.GetRerunUnknown():
		report = last.Result.CloneVT()
		report.Word = word.GetNumber()
		return report
	}
	if word.GetCancel() {
		report.State = nodepb.WordReport_not_started
		return report
	}
	for a := range r.alive {
		if run.Token != 0 && (a.stopped || a.run != run && a.Token != 0) {
			report.Error = fmt.Sprintf("step %s of run %s is still alive", a.StepId, a.run.id)
			return report
		}
	}
	return nil
}
