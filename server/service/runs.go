package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/server/controller/lockstep"
	"github.com/muster-fleet/muster/server/replica"
)

// Runs serves api.Runs.
type Runs struct {
	Workflows
	Driver *lockstep.Driver
}

// StartRun judges a request against the state, and commits the run that follows from it.
func (s Runs) StartRun(ctx context.Context, request *api.StartRunRequest) (*api.Run, error) {
	value, err := s.judge(ctx, func(state *fsm.State) (*statepb.Command, error) {
		command, err := s.prepare(ctx, state, request)
		if err == nil && request.Workflow != nil {
			err = s.secureFiles(ctx, request.Workflow, command.GetStart().Plan)
		}
		return &statepb.Command{Op: &statepb.Command_Run{Run: command}}, err
	})
	return s.describeResult(value, err)
}

// PreviewRun shows what StartRun would do.
func (s Runs) PreviewRun(ctx context.Context, request *api.StartRunRequest) (*api.RunPreview, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	command, err := s.prepare(ctx, state, request)
	if err != nil {
		return nil, err
	}
	return run.Preview(state.World(), command.Voters, command.GetStart()), nil
}

// GetRun reads one run, with what its hosts have reported since its last barrier.
func (s Runs) GetRun(ctx context.Context, request *api.GetRunRequest) (*api.Run, error) {
	wait := request.Wait.AsDuration()
	if err := limits.CheckDuration("the wait", wait, 0, limits.Duration); err != nil {
		return nil, err
	}
	if wait > 0 {
		s.awaitEnd(ctx, request.Id, wait)
	}
	r, err := s.readRun(ctx, request.Id)
	if err != nil {
		return nil, err
	}
	s.recoverProgress(ctx, r)
	return s.Driver.Describe(r, !request.Brief || r.Over()), nil
}

// awaitEnd only passes time: the read that follows it reports any error.
func (s Runs) awaitEnd(ctx context.Context, id string, wait time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	_ = s.await(ctx, replica.Interest{Topic: api.Event_run, Key: id}, func(state *fsm.State) (bool, error) {
		r, err := state.Runs.Get(id)
		return err == nil && r.Over(), err
	})
}

func (s Runs) recoverProgress(ctx context.Context, r *run.Run) {
	if !r.Over() && !CallOf(ctx).Stale {
		s.Driver.Recover(ctx)
	}
}

// GetRunPlan reads the plan that a run follows.
func (s Runs) GetRunPlan(ctx context.Context, request *api.RunRequest) (*api.Plan, error) {
	r, err := s.readRun(ctx, request.Id)
	if err != nil {
		return nil, err
	}
	return r.Spec.Plan, nil
}

func (s Runs) readRun(ctx context.Context, id string) (*run.Run, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	return state.Runs.Get(id)
}

// ListRuns reads the runs that are kept.
func (s Runs) ListRuns(ctx context.Context, request *api.ListRunsRequest) (*api.ListRunsResponse, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	kept := state.Runs.All()
	if request.Active {
		kept = state.Runs.Active()
	}
	runs := slices.SortedFunc(kept, func(a, b *run.Run) int { return cmp.Compare(b.Spec.WallStarted, a.Spec.WallStarted) })
	if request.Limit > 0 {
		runs = runs[:min(len(runs), int(request.Limit))]
	}
	response := &api.ListRunsResponse{}
	for _, r := range runs {
		s.recoverProgress(ctx, r)
		response.Runs = append(response.Runs, s.Driver.Describe(r, false))
	}
	return response, nil
}

// PauseRun stops a run from starting more steps.
func (s Runs) PauseRun(ctx context.Context, request *api.RunRequest) (*api.Run, error) {
	return s.change(ctx, &statepb.RunCommand{Op: &statepb.RunCommand_Pause{Pause: request}})
}

// ResumeRun continues a run. One that is over may take servers' machines again, so it is told how they are.
func (s Runs) ResumeRun(ctx context.Context, request *api.ResumeRunRequest) (_ *api.Run, err error) {
	command := &statepb.RunCommand{Op: &statepb.RunCommand_Resume{Resume: request}}
	state := s.Replica.View()
	if r, missing := state.Runs.Get(request.Id); missing == nil {
		if command.Voters, err = s.votersFor(ctx, state, r.Spec); err != nil {
			return nil, err
		}
	}
	return s.change(ctx, command)
}

// ApproveRun passes an approve step.
func (s Runs) ApproveRun(ctx context.Context, request *api.ApproveRunRequest) (*api.Run, error) {
	return s.change(ctx, &statepb.RunCommand{Op: &statepb.RunCommand_Approve{Approve: request}})
}

// CancelRun ends a run.
func (s Runs) CancelRun(ctx context.Context, request *api.CancelRunRequest) (*api.Run, error) {
	return s.change(ctx, &statepb.RunCommand{Op: &statepb.RunCommand_Cancel{Cancel: request}})
}

func (s Runs) change(ctx context.Context, command *statepb.RunCommand) (*api.Run, error) {
	return s.describeResult(s.write(ctx, &statepb.Command{Op: &statepb.Command_Run{Run: command}}))
}

// describeResult describes the run that a command named. The log keeps only its id for retries.
func (s Runs) describeResult(value txn.Value, err error) (*api.Run, error) {
	named, err := replica.As[api.RunRequest](value, err)
	if err != nil {
		return nil, err
	}
	r, err := s.Replica.View().Runs.Get(named.Id)
	if err != nil {
		return nil, err
	}
	return s.Driver.Describe(r, true), nil
}
