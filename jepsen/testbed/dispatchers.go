package testbed

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/jepsen/network"
)

// PinIdle is short, so that slots move and pins expire many times in a run.
const PinIdle = 2 * time.Second

const poolWorkers = 4

var dispatcherNames = numbered("dispatcher", 3)

func (b *Bed) startDispatchers(ctx context.Context, binary string) error {
	b.Pool = &api.PoolSpec{
		Name: "chaos", PinIdle: durationpb.New(PinIdle), Initial: []*api.InitialRequest{{Path: "/initial"}},
		// Only a refused connection fails a worker, however slow the machine.
		Health: &api.HealthCheck{Interval: durationpb.New(200 * time.Millisecond), Timeout: durationpb.New(time.Minute)},
		Codes: []*api.PoolCode{
			{Name: "issued", From: []string{"query:issued"}, Issuer: api.PoolCode_worker, Number: &api.CodeNumber{LastDigits: 1}},
			{Name: "external", From: []string{"query:external"}},
		},
	}
	var hub string
	if b.Network != nil {
		hub = network.Hub
	}
	for number := range uint32(poolWorkers) {
		address, err := b.reserve(hub)
		if err != nil {
			return err
		}
		b.Pool.Workers = append(b.Pool.Workers, &api.WorkerSpec{Number: number + 1, Address: address})
	}
	if _, err := b.Client.ApplyPool(ctx, b.Pool); err != nil {
		return err
	}
	for _, name := range dispatcherNames {
		address, err := b.reserve(b.places[name].IP)
		if err != nil {
			return err
		}
		node := &Node{Name: name, Address: address, LogFile: b.Path(name + ".log"), Argv: slices.Concat(b.places[name].Wrapper, []string{
			binary, "dispatch", b.Pool.Name, "--context", b.ContextFile(), "--name", name, "--listen", address, "--drain-timeout", "1s",
		})}
		b.Dispatchers = append(b.Dispatchers, node)
		if err := node.Start(); err != nil {
			return err
		}
	}
	return Eventually(ctx, func(ctx context.Context) error {
		pool, err := b.Client.Pool(ctx, b.Pool.Name)
		if err == nil && len(pool.Routers) < len(dispatcherNames) {
			err = fmt.Errorf("only %v have joined the pool", pool.Routers)
		}
		return err
	})
}
