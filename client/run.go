package client

import (
	"context"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
)

// StartRun starts a workflow or a command, and returns at once. The run goes on without this client.
func (c *Client) StartRun(ctx context.Context, request *api.StartRunRequest) (*api.Run, error) {
	return api.NewRunsClient(c.conn).StartRun(ctx, request)
}

// PreviewRun returns the plan, hosts and waves of a run, and starts nothing.
func (c *Client) PreviewRun(ctx context.Context, request *api.StartRunRequest) (*api.RunPreview, error) {
	return api.NewRunsClient(c.conn).PreviewRun(ctx, request)
}

// Exec runs a command, without a shell, on the hosts that a selector picks, and waits for its end.
// A failure on a host is no error: it is in the run.
func (c *Client) Exec(ctx context.Context, selector string, argv ...string) (*api.Run, error) {
	run, err := c.StartRun(ctx, &api.StartRunRequest{Selector: selector, Command: &api.RunCommandLine{Argv: argv}})
	if err != nil {
		return nil, err
	}
	return c.WaitRun(ctx, run.Id)
}

// Run returns a run as it is now.
func (c *Client) Run(ctx context.Context, id string) (*api.Run, error) {
	return api.NewRunsClient(c.conn).GetRun(ctx, &api.GetRunRequest{Id: id})
}

// RunPlan returns the plan that a run follows.
func (c *Client) RunPlan(ctx context.Context, id string) (*api.Plan, error) {
	return api.NewRunsClient(c.conn).GetRunPlan(ctx, &api.RunRequest{Id: id})
}

// Runs lists runs, the newest first, without their hosts.
func (c *Client) Runs(ctx context.Context, request *api.ListRunsRequest) ([]*api.Run, error) {
	response, err := api.NewRunsClient(c.conn).ListRuns(ctx, request)
	return response.GetRuns(), err
}

// WatchRun yields a run once in every period, without its hosts, and with them the moment that it
// is over. It outlasts an outage of the cluster: it yields the transient error, and tries again if
// the loop goes on.
func (c *Client) WatchRun(ctx context.Context, id string, period time.Duration) iter.Seq2[*api.Run, error] {
	return func(yield func(*api.Run, error) bool) {
		request := &api.GetRunRequest{Id: id, Wait: durationpb.New(period), Brief: true}
		for {
			run, err := api.NewRunsClient(c.conn).GetRun(ctx, request)
			if !yield(run, err) || run.Over() || err != nil && !api.AsError(err).Code.Transient() {
				return
			}
		}
	}
}

// WaitRun waits, through any outage, until a run is over.
func (c *Client) WaitRun(ctx context.Context, id string) (run *api.Run, err error) {
	for run, err = range c.WatchRun(ctx, id, time.Minute) { //nolint:revive // Only the last pair matters.
	}
	return run, err
}

// PauseRun lets a run's steps in progress end, and starts no more until ResumeRun.
func (c *Client) PauseRun(ctx context.Context, id string) (*api.Run, error) {
	return api.NewRunsClient(c.conn).PauseRun(ctx, &api.RunRequest{Id: id})
}

// ResumeRun continues a paused run, or takes up the unfinished hosts of one that is over.
func (c *Client) ResumeRun(ctx context.Context, request *api.ResumeRunRequest) (*api.Run, error) {
	return api.NewRunsClient(c.conn).ResumeRun(ctx, request)
}

// ApproveRun passes the approve step that a run waits at. step may be empty if there is only one.
func (c *Client) ApproveRun(ctx context.Context, id, step string) (*api.Run, error) {
	return api.NewRunsClient(c.conn).ApproveRun(ctx, &api.ApproveRunRequest{Id: id, Step: step})
}

// CancelRun kills a run's steps in progress. The run is over once its `finally` has run.
func (c *Client) CancelRun(ctx context.Context, request *api.CancelRunRequest) (*api.Run, error) {
	return api.NewRunsClient(c.conn).CancelRun(ctx, request)
}
