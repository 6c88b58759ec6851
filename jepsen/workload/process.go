package workload

import (
	"context"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/jepsen/history"
	"github.com/muster-fleet/muster/jepsen/testbed"
)

// JournalDir holds the workers' journals until they are merged.
const JournalDir = "journals"

// Process describes a process that has workers.
type Process struct {
	Name string
	// ContextFile leads to the cluster, and Server is the address for pinned roles.
	ContextFile, Server string
	Seed                uint64
	Started             history.Time
}

// Run plays every role of the workloads until ctx ends.
func (p Process) Run(ctx context.Context, workloads []Workload) error {
	roaming, err := client.ReadContext(p.ContextFile)
	if err != nil {
		return err
	}
	// Workers share clients as those of a real program do, so their calls share frames.
	clients := map[bool]func() *client.Client{
		false: sync.OnceValue(func() *client.Client { return connect(ctx, roaming) }),
		true:  sync.OnceValue(func() *client.Client { return connect(ctx, testbed.Pinned(roaming, p.Server)) }),
	}
	var playing errgroup.Group
	for _, workload := range workloads {
		for i, role := range workload.Roles {
			playing.Go(func() error {
				w, err := p.NewWorker(workload, i, clients[role.Pinned]())
				if err != nil {
					return err
				}
				for w.Rest(ctx, 20*time.Millisecond) && w.Client != nil {
					role.Play(ctx, w)
				}
				return w.Close()
			})
		}
	}
	return playing.Wait()
}

// NewWorker returns the worker of a role. Its name differs after a restart, and its choices do not.
func (p Process) NewWorker(workload Workload, role int, c *client.Client) (*Worker, error) {
	place := fmt.Sprintf("%s.%s%d", p.Name, workload.Name, role)
	stream := fnv.New64()
	stream.Write([]byte(place))
	w := &Worker{Name: fmt.Sprintf("%s.%d", place, os.Getpid()), Client: c, Random: rand.New(rand.NewPCG(p.Seed, stream.Sum64())), started: p.Started}
	var err error
	w.Journal, err = history.Create(JournalDir, workload.Name, w.Name)
	return w, err
}

// connect returns nil only once ctx has ended.
func connect(ctx context.Context, to client.Context) *client.Client {
	for ctx.Err() == nil {
		bounded, cancel := context.WithTimeout(ctx, callTimeout)
		c, err := client.Open(bounded, client.FromContext(to))
		cancel()
		if err == nil {
			return c
		}
		time.Sleep(50 * time.Millisecond)
	}
	return nil
}
