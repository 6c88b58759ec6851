package service

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/limits"
)

// reconnectPoll is how often a host that is expected back is asked again.
const reconnectPoll = 50 * time.Millisecond

// Outputs serves api.Outputs.
type Outputs struct{ *Core }

// ReadOutput asks all the hosts at once.
func (s Outputs) ReadOutput(ctx context.Context, request *api.ReadOutputRequest) (*api.ReadOutputResponse, error) {
	if err := s.checkOutputRequest(ctx, request); err != nil {
		return nil, err
	}
	patience := limits.OutputWait
	if request.Hurry {
		patience = limits.OutputHurry
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	root := s.Hub.Root()
	response := &api.ReadOutputResponse{Hosts: make([]*api.HostOutput, len(request.Hosts))}
	if root != nil {
		var asking sync.WaitGroup
		for i, host := range request.Hosts {
			query := &nodepb.OutputQuery{Run: request.Run, Cursor: request.Cursors[host], MaxBytes: uint32(limits.OutputPageBytes / len(request.Hosts))}
			asking.Go(func() { response.Hosts[i] = s.readHost(ctx, root, host, query) })
		}
		asking.Wait()
	}
	if root == nil || s.Hub.Root() != root {
		return nil, api.Errorf(api.Error_unavailable, "the controller is changing")
	}
	return response, nil
}

func (s Outputs) checkOutputRequest(ctx context.Context, request *api.ReadOutputRequest) error {
	if len(request.Hosts) == 0 || len(request.Hosts) > limits.OutputHosts {
		return api.Errorf(api.Error_invalid, "name from 1 to %d hosts, not %d", limits.OutputHosts, len(request.Hosts))
	}
	state, err := s.read(ctx)
	if err != nil {
		return err
	}
	run, err := state.Runs.Get(request.Run)
	if err != nil {
		return err
	}
	for _, host := range request.Hosts {
		if _, found := slices.BinarySearch(run.Spec.Hosts, host); !found {
			return api.Errorf(api.Error_not_found, "host %.300q is not a target of run %s", host, request.Run)
		}
		if err := limits.CheckText("a cursor", request.Cursors[host], limits.OutputCursorBytes); err != nil {
			return err
		}
	}
	return nil
}

// readHost turns a failure into a chunk that says so, and leaves the cursor as it was.
func (s Outputs) readHost(ctx context.Context, root *fanout.Root, host string, query *nodepb.OutputQuery) *api.HostOutput {
	output := &api.HostOutput{}
	answer, err := s.askHost(ctx, root, host, query)
	if err == nil {
		err = output.UnmarshalVT(answer)
	}
	if err != nil {
		why := "the output is kept on the host, which is not connected"
		if ctx.Err() != nil {
			why = "the output is kept on the host, which does not answer"
		}
		output = &api.HostOutput{Chunks: []*api.OutputChunk{{Unavailable: why}}}
	}
	output.Host, output.Cursor = host, cmp.Or(output.Cursor, query.Cursor)
	for _, chunk := range output.Chunks {
		chunk.Host = host // whatever the agent says
	}
	return output
}

// askHost waits for a host that is between parents, but not for one that has stopped or died.
func (s Outputs) askHost(ctx context.Context, root *fanout.Root, name string, query *nodepb.OutputQuery) ([]byte, error) {
	question, err := query.MarshalVT()
	if err != nil {
		return nil, err
	}
	for {
		answer, err := root.Ask(ctx, name, question)
		if err == nil || ctx.Err() != nil {
			return answer, err
		}
		switch host, _ := s.Replica.View().Hosts.Get(name); {
		case host == nil, host.SaidGoodbye, host.Status == api.Host_Alert, host.Status == api.Host_Down, host.Status == api.Host_Removed:
			return nil, err
		}
		select {
		case <-time.After(reconnectPoll):
		case <-ctx.Done():
		}
	}
}
