package steps

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/supervise"
	"github.com/muster-fleet/muster/internal/workflow/plantext"
)

// A task is an attempt that this process is starting, with what the journal must not hold.
type task struct {
	*Runner
	*attempt
	word     *nodepb.Word
	values   plantext.Values
	secrets  []string
	deadline time.Time
	account  *account // nil for the agent's own
	dir      string

	slot     *supervise.Slot
	recorded bool // the slot has a durable copy of the attempt's result
}

// noCommand is the exit code of a step that failed without one.
const noCommand = -1

func succeeded() *nodepb.WordReport { return &nodepb.WordReport{State: nodepb.WordReport_succeeded} }

func unsuccessful(state nodepb.WordReport_State, why string) *nodepb.WordReport {
	return &nodepb.WordReport{State: state, ExitCode: noCommand, Error: why}
}

// start notes the attempt in the journal's next commit. Nothing happens to the host before
// the task has made that commit, in begin.
func (r *Runner) start(run *run, word *nodepb.Word) {
	host := run.order.host
	t := &task{
		Runner:   r,
		word:     word,
		values:   plantext.Values{Host: r.config.Host, Labels: host.GetLabels(), Secrets: host.GetSecrets()},
		secrets:  secretTexts(host.GetSecrets()),
		deadline: time.Now().Add(word.GetSpec().GetTimeout().AsDuration()),
	}
	t.attempt = run.add(&nodepb.JournalAttempt{
		Word: word.GetNumber(), Step: word.GetStep(), StepId: word.GetSpec().GetId(), Attempt: word.GetAttempt(),
		Token: run.Token, Job: rand.Text(), Started: timestamppb.Now(), Timeout: word.GetSpec().GetTimeout(),
	})
	r.journal.putAttempt(t.attempt)
	r.tasks.Go(func() {
		report, err := t.perform()
		if errors.Is(err, errStopped) {
			report = unsuccessful(nodepb.WordReport_cancelled, "")
		} else if err != nil && !errors.Is(err, errLeft) {
			report = unsuccessful(nodepb.WordReport_failed, supervise.Mask(err.Error(), t.secrets))
		}
		done := r.store(t.attempt, report, t.recorded)
		if t.slot != nil {
			t.slot.Release()
		}
		r.publish(t.attempt, done)
	})
}

// begin makes the attempt durable, with what a successor needs to take it up.
func (t *task) begin(note func(*nodepb.JournalAttempt)) error {
	t.mu.Lock()
	note(t.JournalAttempt)
	t.journal.putAttempt(t.attempt)
	t.mu.Unlock()
	return t.journal.sync()
}

// perform does the step. Without a report or with errLeft, the agent is stopping and has left
// the attempt to its successor. Any other error fails the step.
func (t *task) perform() (*nodepb.WordReport, error) {
	spec := t.word.GetSpec()
	if err := t.locate(); err != nil {
		return nil, err
	}
	switch action := spec.GetAction().(type) {
	case *api.Step_Run:
		argv, err := t.values.RenderAll(action.Run.GetArgv())
		if err != nil {
			return nil, err
		}
		return t.command(argv, nil)
	case *api.Step_Shell:
		return t.command(shell(action.Shell.GetText()), nil)
	case *api.Step_Wait:
		return t.command(waitCommand(action.Wait), nil)
	case *api.Step_Script:
		return t.script(action.Script)
	case *api.Step_Push:
		return succeeded(), t.push(action.Push)
	case *api.Step_Reboot:
		return t.reboot(action.Reboot)
	case *api.Step_RestartAgent:
		return t.restartAgent()
	}
	return nil, errors.New("this agent does not know the step's kind; upgrade it")
}

// resume takes up an attempt that an earlier process started.
// It returns nil if this one stops too.
func (r *Runner) resume(a *attempt) *nodepb.WordReport {
	if a.Slot == "" {
		return unsuccessful(nodepb.WordReport_unknown, "the agent died during the step")
	}
	result, err := r.pool.Recover(r.ctx, a.Slot, a.Job, a.stop)
	switch {
	case err != nil:
		return nil
	case a.BootId != "":
		return r.awaitBoot(a, result)
	}
	return a.interpret(result)
}

var (
	errStopped = errors.New("the step was cancelled")
	errLeft    = errors.New("the agent is stopping")
)

// context bounds work that the agent does itself.
func (t *task) context() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		select {
		case <-t.stop:
			cancel(errStopped)
		case <-t.ctx.Done():
			cancel(errors.New("the agent was stopped during the step"))
		case <-time.After(time.Until(t.deadline)):
			cancel(errors.New(t.timedOut()))
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// store cleans up after an attempt, and makes its result durable unless it is recorded
// elsewhere. It returns the finished entry, or nil if there is no result.
func (r *Runner) store(a *attempt, result *nodepb.WordReport, recorded bool) *nodepb.JournalAttempt {
	if result == nil {
		return nil
	}
	result.Error = strings.ToValidUTF8(result.Error, "?")
	done := &nodepb.JournalAttempt{Word: a.Word, Step: a.Step, StepId: a.StepId, Attempt: a.Attempt, Job: a.Job, Result: result}
	for _, path := range []string{a.ProgressFile, a.Scratch} {
		if err := os.RemoveAll(path); err != nil {
			r.config.Logger.Warn("cannot delete a step's temporary file", "run", a.run.id, "step", a.StepId, "error", err)
		}
	}
	if info, err := os.Stat(r.path(outputDir, a.Job)); err == nil {
		done.OutputBytes = uint64(info.Size())
	}
	r.journal.putAttempt(&attempt{JournalAttempt: done, run: a.run, index: a.index})
	if !recorded {
		if err := r.journal.sync(); err != nil {
			r.config.Logger.Error("a step's result will not survive a restart", "run", a.run.id, "step", a.StepId, "error", err)
		}
	}
	return done
}

// publish reports a stored result, and starts what was waiting for it.
func (r *Runner) publish(a *attempt, done *nodepb.JournalAttempt) {
	if done == nil {
		return
	}
	r.config.Logger.Debug("step ended", "run", a.run.id, "step", a.StepId, "result", done.Result.GetState())
	r.mu.Lock()
	defer r.mu.Unlock()
	a.JournalAttempt = done
	delete(a.run.live, a)
	for _, run := range r.runs {
		if r.advance(run) || run == a.run {
			r.report(run)
		}
	}
	if r.output += a.OutputBytes; r.output > limits.OutputHostBytes/16 {
		r.output = 0
		select {
		case r.tidy <- struct{}{}:
		default:
		}
	}
}
