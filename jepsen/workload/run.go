package workload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/testbed"
)

var runWorkload = Workload{
	Name:  "run",
	Needs: testbed.Needs{Agents: true},
	Setup: func(context.Context, *testbed.Bed) error { return os.WriteFile(traceFile, nil, 0o644) },
	Roles: []Role{{Play: func(ctx context.Context, w *Worker) { _ = operate(ctx, w) }}, {Play: moveHosts}},
	Final: []Step{awaitRuns, runEverywhere, noteTrace},
	Quota: check.Quota{Least: 3, Kinds: []string{check.RunStart, check.RunResult}},
	Check: check.Run,
}

// traceFile gets a line from every step as it begins and ends. Appends are atomic, so the file
// orders the steps of all hosts without a clock, and without Muster's word.
const traceFile = "trace.txt"

// operate is an operator who starts a random workflow, and sometimes cancels or resumes it.
func operate(ctx context.Context, w *Worker) error {
	book := newRunbook(w)
	request := &api.StartRunRequest{Options: &api.RunOptions{UnreachableAfter: durationpb.New(time.Second + w.Up(8*time.Second))}}
	cancel := w.OneIn(8)
	run, err := start(ctx, w, book, request)
	if err != nil {
		return err
	}
	if cancel && w.Rest(ctx, time.Second) {
		_ = w.Do(ctx, check.RunCancel, book.tag, nil, func(ctx context.Context) (any, error) {
			_, err := w.Client.CancelRun(ctx, &api.CancelRunRequest{Id: run.Id})
			return nil, err
		})
	}
	if run, err = await(ctx, w, run); err != nil {
		return err
	}
	// Only a plain failure is resumed: a step that was killed may rightly run again.
	if run.State != api.Run_failed || cancel || run.Counts.Unreachable+run.Counts.Unknown > 0 {
		return nil
	}
	if err := w.Do(ctx, check.RunResume, book.tag, nil, func(ctx context.Context) (any, error) {
		_, err := w.Client.ResumeRun(ctx, &api.ResumeRunRequest{Id: run.Id})
		return nil, err
	}); err != nil {
		return err
	}
	_, err = await(ctx, w, run)
	return err
}

func start(ctx context.Context, w *Worker, book *runbook, request *api.StartRunRequest) (run *api.Run, err error) {
	request.Selector, request.Workflow = strings.Join(book.Hosts(), ","), book.invocation()
	if book.payload != nil {
		if err := w.Do(ctx, check.RunUpload, book.tag, len(book.payload), func(ctx context.Context) (any, error) {
			return nil, w.Client.UploadFile(ctx, book.file(), bytes.NewReader(book.payload))
		}); err != nil {
			return nil, err
		}
	}
	err = w.Do(ctx, check.RunStart, book.tag, book.Plan, func(ctx context.Context) (any, error) {
		run, err = w.Client.StartRun(ctx, request)
		return nil, err
	})
	return run, err
}

// await records the result of a run, with how much of the trace had been written by then.
func await(ctx context.Context, w *Worker, run *api.Run) (*api.Run, error) {
	call := w.Begin(check.RunResult, run.Name, nil)
	run, err := w.Client.WaitRun(ctx, run.Id)
	trace, traceErr := os.Stat(traceFile)
	if err := errors.Join(err, traceErr); err != nil {
		call.End(nil, err)
		return nil, err
	}
	call.End(check.ResultOf(run, int(trace.Size())), nil)
	return run, nil
}

// awaitRuns wants every run to end, those whose clients have died too.
func awaitRuns(ctx context.Context, w *Worker, _ *testbed.Bed) error {
	runs, err := w.Client.Runs(ctx, &api.ListRunsRequest{})
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(runs, func(run *api.Run) bool { return !run.Over() }); i >= 0 {
		return fmt.Errorf("a run has not ended: %v", runs[i])
	}
	for _, run := range runs {
		if _, err := await(ctx, w, run); err != nil {
			return err
		}
	}
	return nil
}

// runEverywhere shows that no host was left locked or stuck.
func runEverywhere(ctx context.Context, w *Worker, _ *testbed.Bed) error {
	run, err := w.Client.Exec(ctx, "all", "true")
	if err == nil && run.State != api.Run_succeeded {
		err = fmt.Errorf("a command on all hosts %s: %s", run.State, run.Reason)
	}
	return err
}

func noteTrace(_ context.Context, w *Worker, _ *testbed.Bed) error {
	trace, err := os.ReadFile(traceFile)
	offset := 0
	for line := range strings.Lines(string(trace)) {
		tag, event := "", check.Event{Offset: offset}
		_, malformed := fmt.Sscan(line, &tag, &event.Host, &event.Step, &event.What)
		w.Note(check.RunTrace, tag, event, malformed)
		offset += len(line)
	}
	return err
}
