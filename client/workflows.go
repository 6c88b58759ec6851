package client

import (
	"context"

	"github.com/muster-fleet/muster/api"
)

// CheckWorkflow expands a workflow as far as its parameters allow, and changes nothing.
// A mistake in it is an error with the code api.Error_invalid, and its line and column.
func (c *Client) CheckWorkflow(ctx context.Context, call *api.Invocation) (*api.Plan, error) {
	return api.NewWorkflowsClient(c.conn).CheckWorkflow(ctx, call)
}

// PutWorkflow stores a new version of a workflow, unless it would equal the newest.
// Each of its files must carry its content, or have been sent with UploadFile.
func (c *Client) PutWorkflow(ctx context.Context, request *api.PutWorkflowRequest) (*api.Workflow, error) {
	return api.NewWorkflowsClient(c.conn).PutWorkflow(ctx, request)
}

// Workflow returns a stored workflow; version 0 is the newest.
func (c *Client) Workflow(ctx context.Context, name string, version uint64) (*api.Workflow, error) {
	return api.NewWorkflowsClient(c.conn).GetWorkflow(ctx, &api.GetWorkflowRequest{Name: name, Version: version})
}

// Workflows lists the newest version of each stored workflow, without its source and files.
func (c *Client) Workflows(ctx context.Context) ([]*api.Workflow, error) {
	response, err := api.NewWorkflowsClient(c.conn).ListWorkflows(ctx, &api.ListWorkflowsRequest{})
	return response.GetWorkflows(), err
}

// DeleteWorkflow removes every version of a stored workflow.
func (c *Client) DeleteWorkflow(ctx context.Context, name string) (*api.Workflow, error) {
	return api.NewWorkflowsClient(c.conn).DeleteWorkflow(ctx, &api.DeleteWorkflowRequest{Name: name})
}

// RecordWorkflow returns the source and files of a workflow that repeats past runs. It stores nothing.
func (c *Client) RecordWorkflow(ctx context.Context, name string, runs ...string) (*api.Workflow, error) {
	return api.NewWorkflowsClient(c.conn).RecordWorkflow(ctx, &api.RecordWorkflowRequest{Name: name, Runs: runs})
}
