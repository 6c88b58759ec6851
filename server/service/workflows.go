package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/template"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/workflow"
	"github.com/muster-fleet/muster/server/replica"
)

// Workflows serves api.Workflows.
type Workflows struct{ *Core }

// CheckWorkflow expands a workflow as far as its parameters allow.
func (s Workflows) CheckWorkflow(ctx context.Context, call *api.Invocation) (*api.Plan, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	compiled, err := s.library(ctx, state).compile(call, true)
	if err != nil {
		return nil, err
	}
	return compiled.Plan, nil
}

// PutWorkflow checks a workflow, puts its files on a majority of servers, and stores it.
func (s Workflows) PutWorkflow(ctx context.Context, request *api.PutWorkflowRequest) (*api.Workflow, error) {
	return replica.As[api.Workflow](s.judge(ctx, func(state *fsm.State) (*statepb.Command, error) {
		stored, err := s.library(ctx, state).admit(request)
		if err == nil {
			err = s.secure(ctx, request.Files, workflow.PlanFiles(request.Files))
		}
		return templateCommand(&statepb.TemplateCommand{Op: &statepb.TemplateCommand_Put{Put: stored}}), err
	}))
}

// GetWorkflow reads one version of a stored workflow.
func (s Workflows) GetWorkflow(ctx context.Context, request *api.GetWorkflowRequest) (*api.Workflow, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	stored, err := state.Templates.Get(request.Name, request.Version)
	if err != nil {
		return nil, err
	}
	stored = stored.CloneVT()
	stored.Versions = state.Templates.Versions(request.Name)
	return stored, nil
}

// ListWorkflows reads the newest version of each.
func (s Workflows) ListWorkflows(ctx context.Context, _ *api.ListWorkflowsRequest) (*api.ListWorkflowsResponse, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	response := &api.ListWorkflowsResponse{}
	for _, stored := range state.Templates.Newest() {
		response.Workflows = append(response.Workflows, template.Brief(stored))
	}
	return response, nil
}

// DeleteWorkflow removes every version of one.
func (s Workflows) DeleteWorkflow(ctx context.Context, request *api.DeleteWorkflowRequest) (*api.Workflow, error) {
	return replica.As[api.Workflow](s.write(ctx, templateCommand(&statepb.TemplateCommand{Op: &statepb.TemplateCommand_Delete{Delete: request.Name}})))
}

// RecordWorkflow writes the workflow that repeats past runs.
func (s Workflows) RecordWorkflow(ctx context.Context, request *api.RecordWorkflowRequest) (*api.Workflow, error) {
	recorded := &api.Workflow{Name: cmp.Or(request.Name, "recorded")}
	if err := workflow.CheckName(recorded.Name); err != nil {
		return nil, invalidWorkflow(err)
	}
	if len(request.Runs) == 0 || len(request.Runs) > limits.RecordedRuns {
		return nil, api.Errorf(api.Error_invalid, "a recording is of 1 to %d runs", limits.RecordedRuns)
	}
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	past, err := pastRuns(state, request.Runs)
	if err != nil {
		return nil, err
	}
	if recorded.Source, recorded.Files, err = workflow.Record(recorded.Name, past); err != nil {
		return nil, api.Errorf(api.Error_conflict, "%v", err)
	}
	return recorded, nil
}

func pastRuns(state *fsm.State, ids []string) (past []workflow.PastRun, err error) {
	bytes := 0
	for _, id := range ids {
		r, err := state.Runs.Get(id)
		switch {
		case err != nil:
			return nil, err
		case !r.Over():
			return nil, api.Errorf(api.Error_conflict, "run %s is not over yet; record it when it is", id)
		case slices.ContainsFunc(past, func(p workflow.PastRun) bool { return p.ID == r.Spec.Id }):
			return nil, api.Errorf(api.Error_invalid, "run %s is named twice", id)
		}
		if bytes += r.Spec.Plan.SizeVT(); bytes > limits.WorkflowBytes {
			return nil, api.Errorf(api.Error_too_large, "these runs would not fit in a workflow file of %d MiB", limits.WorkflowBytes>>20)
		}
		past = append(past, workflow.PastRun{
			ID: r.Spec.Id, Selector: r.Spec.Selector, Plan: r.Spec.Plan, Started: time.Unix(0, r.Spec.WallStarted), Ended: time.Unix(0, r.Status.WallEnded),
		})
	}
	return past, nil
}

func templateCommand(command *statepb.TemplateCommand) *statepb.Command {
	return &statepb.Command{Op: &statepb.Command_Template{Template: command}}
}
