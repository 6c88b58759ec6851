package client

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// Output yields what a run's steps have printed on the given hosts, or on all its hosts if none
// is given: each host's in order, with no gap or repeat through any change of controller.
// With a nil until, it reads what is there now.
// Otherwise it follows the output until that channel closes, and then reads the rest.
//
// Output is kept by the hosts. One that cannot be asked for the rest yields a last chunk
// with Unavailable set.
func (c *Client) Output(ctx context.Context, run string, hosts []string, until <-chan struct{}) iter.Seq2[*api.OutputChunk, error] {
	return func(yield func(*api.OutputChunk, error) bool) {
		hosts, err := c.hostsOrAll(ctx, run, hosts)
		if err != nil {
			yield(nil, err)
			return
		}
		r := outputReader{outputs: api.NewOutputsClient(c.conn), run: run, cursors: map[string]string{}, yield: yield, last: until == nil}
		for {
			started := time.Now()
			for page := range slices.Chunk(hosts, limits.OutputHosts) {
				if !r.read(ctx, page) {
					return
				}
			}
			if r.last {
				return
			}
			// Following a large fleet takes no more than a third of the controller's time.
			select {
			case <-time.After(max(limits.OutputPoll, 2*time.Since(started))):
			case <-until:
				r.last = true
			case <-ctx.Done():
			}
		}
	}
}

func (c *Client) hostsOrAll(ctx context.Context, id string, hosts []string) ([]string, error) {
	if len(hosts) > 0 {
		return slices.Compact(slices.Sorted(slices.Values(hosts))), nil
	}
	run, err := c.Run(ctx, id)
	var all []string
	for _, host := range run.GetHosts() {
		all = append(all, host.Name)
	}
	return all, err
}

type outputReader struct {
	outputs api.OutputsClient
	run     string
	cursors map[string]string
	yield   func(*api.OutputChunk, error) bool
	last    bool
}

// read yields all that the hosts have now, and reports whether to go on.
func (r *outputReader) read(ctx context.Context, hosts []string) bool {
	for len(hosts) > 0 {
		request := &api.ReadOutputRequest{Run: r.run, Hosts: hosts, Cursors: map[string]string{}, Hurry: !r.last}
		for _, host := range hosts {
			request.Cursors[host] = r.cursors[host]
		}
		response, err := r.outputs.ReadOutput(ctx, request)
		if err != nil {
			r.yield(nil, err)
			return false
		}
		hosts = nil
		for _, answer := range response.Hosts {
			if !r.pass(answer) {
				return false
			}
			if answer.More {
				hosts = append(hosts, answer.Host)
			}
		}
	}
	return true
}

func (r *outputReader) pass(answer *api.HostOutput) bool {
	r.cursors[answer.Host] = answer.Cursor
	for _, chunk := range answer.Chunks {
		if (chunk.Unavailable == "" || r.last) && !r.yield(chunk, nil) {
			return false
		}
	}
	return true
}
