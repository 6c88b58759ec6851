package service

import (
	"context"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/pool"
	"github.com/muster-fleet/muster/internal/routing"
	"github.com/muster-fleet/muster/server/replica"
)

// Pools serves api.Pools.
type Pools struct{ *Core }

// ApplyPool creates or changes a pool.
func (s Pools) ApplyPool(ctx context.Context, spec *api.PoolSpec) (*api.Pool, error) {
	var faults []string
	for _, fault := range routing.Prepare(spec) {
		faults = append(faults, fault.Path+": "+fault.Message)
	}
	if len(faults) > 0 {
		return nil, api.Errorf(api.Error_invalid, "%s", strings.Join(faults, "\n"))
	}
	return s.change(ctx, &statepb.PoolCommand{Op: &statepb.PoolCommand_Apply{Apply: spec}})
}

// DeletePool removes a pool with its pins.
func (s Pools) DeletePool(ctx context.Context, request *api.DeletePoolRequest) (*api.Pool, error) {
	return s.change(ctx, &statepb.PoolCommand{Op: &statepb.PoolCommand_Delete{Delete: request}})
}

// DrainWorker starts a drain.
func (s Pools) DrainWorker(ctx context.Context, request *api.WorkerRequest) (*api.Pool, error) {
	return s.drain(ctx, request, false)
}

// UndrainWorker ends a drain.
func (s Pools) UndrainWorker(ctx context.Context, request *api.WorkerRequest) (*api.Pool, error) {
	return s.drain(ctx, request, true)
}

func (s Pools) drain(ctx context.Context, request *api.WorkerRequest, undo bool) (*api.Pool, error) {
	drain := &statepb.PoolDrain{Pool: request.Pool, Workers: []uint32{request.Worker}, Undo: undo}
	return s.change(ctx, &statepb.PoolCommand{Op: &statepb.PoolCommand_Drain{Drain: drain}})
}

func (s Pools) change(ctx context.Context, command *statepb.PoolCommand) (*api.Pool, error) {
	return replica.As[api.Pool](s.write(ctx, poolCommand(command)))
}

// ListPools reads every pool.
func (s Pools) ListPools(ctx context.Context, _ *api.ListPoolsRequest) (*api.ListPoolsResponse, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	response := &api.ListPoolsResponse{}
	for p := range state.Pools.All() {
		response.Pools = append(response.Pools, state.Pools.Describe(p, state.Revision()))
	}
	return response, nil
}

// GetPool reads one pool.
func (s Pools) GetPool(ctx context.Context, request *api.GetPoolRequest) (*api.Pool, error) {
	state, p, err := s.readPool(ctx, request.Name)
	if err != nil {
		return nil, err
	}
	return state.Pools.Describe(p, state.Revision()), nil
}

// ExplainCode says where a code goes.
func (s Pools) ExplainCode(ctx context.Context, request *api.ExplainCodeRequest) (*api.CodeExplanation, error) {
	state, p, err := s.readPool(ctx, request.Pool)
	if err != nil {
		return nil, err
	}
	layout, err := routing.Compile(p.Record.Layout, nil)
	if err != nil {
		return nil, err
	}
	return layout.Explain(request.Code, func(key uint64) (routing.Pin, bool) { return state.Pools.Pin(p, key) })
}

func (c *Core) readPool(ctx context.Context, name string) (*fsm.State, *pool.Pool, error) {
	state, err := c.read(ctx)
	if err != nil {
		return nil, nil, err
	}
	p, err := state.Pools.Get(name)
	return state, p, err
}

func poolCommand(command *statepb.PoolCommand) *statepb.Command {
	return &statepb.Command{Op: &statepb.Command_Pool{Pool: command}}
}
