package workload

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/testbed"
)

var hostsWorkload = Workload{
	Name:  "hosts",
	Needs: testbed.Needs{Agents: true},
	Roles: []Role{{Play: watchHosts}, {Play: watchHosts, Pinned: true}, {Play: moveHosts}},
	// Status must follow the truth in both directions.
	Final: []Step{expectHosts(), noteSpared, loseHosts, expectHosts(api.Host_Down, api.Host_Disconnected), reviveHosts, expectHosts()},
	Quota: check.Quota{Least: 10, Kinds: []string{check.HostRead}},
	Check: check.Hosts,
}

func watchHosts(ctx context.Context, w *Worker) {
	if w.Rest(ctx, 400*time.Millisecond) {
		_ = readHost(ctx, w, testbed.HostNames[w.Random.IntN(len(testbed.HostNames))]) // The history has the error.
	}
}

func readHost(ctx context.Context, w *Worker, name string) error {
	return w.Do(ctx, check.HostRead, name, nil, func(ctx context.Context) (any, error) {
		host, err := w.Client.Host(ctx, name)
		return check.HostOf(host), err
	})
}

// moveHosts keeps most leaves under relays, to which they do not return by themselves.
func moveHosts(ctx context.Context, w *Worker) {
	relays, leaves := testbed.HostNames[:testbed.RelayCount], testbed.HostNames[testbed.RelayCount:]
	host, parent := leaves[w.Random.IntN(len(leaves))], relays[w.Random.IntN(len(relays))]
	if w.OneIn(5) {
		parent = "" // the least loaded
	}
	if w.Rest(ctx, 3*time.Second) {
		_ = w.Do(ctx, check.HostMove, host, parent, func(ctx context.Context) (any, error) {
			_, err := w.Client.RebalanceHosts(ctx, host, parent)
			return nil, err
		})
	}
}

// expectHosts wants the first hosts to have the given statuses, and the rest to be Up.
func expectHosts(first ...api.Host_Status) Step {
	return func(ctx context.Context, w *Worker, bed *testbed.Bed) error {
		hosts, err := w.Client.Hosts(ctx, "")
		if err != nil {
			return err
		}
		for i, host := range hosts {
			want := api.Host_Up
			if i < len(first) {
				want = first[i]
			}
			if host.Status != want {
				return fmt.Errorf("%s is %s, not %s", host.Name, host.Status, want)
			}
		}
		for _, node := range bed.Hosts {
			err = errors.Join(err, readHost(ctx, w, node.Name))
		}
		return err
	}
}

func noteSpared(_ context.Context, w *Worker, bed *testbed.Bed) error {
	for _, node := range bed.Hosts {
		if bed.Spared(node) {
			w.Note(check.HostSpared, node.Name, nil, nil)
		}
	}
	return nil
}

// loseHosts stops one relay and kills the other. Their children must stay available.
func loseHosts(_ context.Context, _ *Worker, bed *testbed.Bed) error {
	bed.Doom(bed.Hosts[:2]...)
	bed.Hosts[1].Stop()
	bed.Hosts[0].Kill()
	return nil
}

func reviveHosts(_ context.Context, _ *Worker, bed *testbed.Bed) error {
	return bed.Revive(bed.Hosts...)
}
