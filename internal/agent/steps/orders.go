package steps

import (
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/limits"
)

// answerDelay holds back the report that a step has started, which the result of a quick
// step then makes unnecessary.
const answerDelay = 100 * time.Millisecond

// Order takes an encoded nodepb.Order and nodepb.HostOrder. One that is not fresh, as after
// a freeze, can end steps but starts none.
func (r *Runner) Order(o fanout.Order) {
	shared, host := &nodepb.Order{}, &nodepb.HostOrder{}
	err := errors.Join(shared.UnmarshalVT(o.Payload), host.UnmarshalVT(o.Private), limits.CheckName("a run's id", shared.GetRun()))
	if err == nil {
		err = r.obey(o.Epoch, o.Fresh, shared, host)
	}
	if err != nil {
		r.config.Logger.Error("dropped an order", "error", err)
	}
}

func (r *Runner) obey(epoch uint64, fresh bool, shared *nodepb.Order, host *nodepb.HostOrder) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return nil
	}
	run, err := r.run(shared.GetRun())
	if err != nil {
		return err
	}
	token := host.GetToken()
	if epoch < run.Epoch || epoch == run.Epoch && shared.GetSequence() < run.Sequence || token != 0 && token < r.token {
		r.config.Logger.Debug("refused a stale order", "run", run.id, "sequence", shared.GetSequence(), "token", token)
		return nil
	}
	if token > r.token {
		r.token = token
		r.journal.putToken(token)
	}

	o := &order{host: host, words: map[uint64]*nodepb.Word{}}
	if fresh {
		o.expires = time.Now().Add(limits.OrderFresh)
	}
	record := &nodepb.JournalRun{Epoch: epoch, Sequence: shared.GetSequence(), Token: token, Changed: run.Changed}
	for _, w := range shared.GetWords() {
		if slices.Contains(host.GetWords(), w.GetNumber()) {
			o.words[w.GetNumber()] = w
			record.Words = append(record.Words, &nodepb.Word{
				Number: w.GetNumber(), Step: w.GetStep(), Cancel: w.GetCancel(), Again: w.GetAgain(), RerunUnknown: w.GetRerunUnknown(),
			})
		}
	}
	if run.order = o; !proto.Equal(record, run.JournalRun) {
		record.Changed = timestamppb.Now()
		run.JournalRun = record
		r.journal.putRun(run)
	}

	for a := range r.alive {
		word := o.words[a.Word]
		unwanted := a.run == run && (word == nil || word.GetStep() != a.Step || word.GetCancel())
		if unwanted || a.Token != 0 && a.Token < token {
			a.kill()
		}
	}
	if !r.advance(run) {
		r.report(run)
	} else if run.answer == nil {
		run.answer = time.AfterFunc(answerDelay, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.report(run)
		})
	}
	return nil
}

// advance starts the run's words that may start now, and reports whether there were any.
func (r *Runner) advance(run *run) (started bool) {
	if run.order == nil || !time.Now().Before(run.order.expires) || r.ctx.Err() != nil {
		return false
	}
	for _, word := range run.Words {
		if r.judge(run, word) == nil {
			r.start(run, run.order.words[word.GetNumber()])
			started = true
		}
	}
	return started
}

func (r *Runner) report(run *run) {
	if run.answer != nil {
		run.answer.Stop()
		run.answer = nil
	}
	if r.ctx.Err() != nil {
		return
	}
	report := &nodepb.Report{Run: run.id, Sequence: run.Sequence}
	for _, word := range run.Words {
		state := r.judge(run, word)
		if state == nil {
			state = &nodepb.WordReport{Word: word.GetNumber(), Error: "the order came too late, and must be repeated"}
		}
		report.Words = append(report.Words, state)
	}
	r.config.Report(encode(report))
}

// Attached tells a new parent of every run that may be waiting for this host.
func (r *Runner) Attached() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, run := range r.runs {
		if len(run.Words) > 0 {
			r.report(run)
		}
	}
}
