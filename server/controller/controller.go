// Package controller holds the loops that run only on the leader. They keep nothing that matters
// outside the log, so each term starts them afresh.
package controller

import (
	"context"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/server/replica"
)

// Term is one spell of leadership. Its View holds everything that earlier terms committed.
type Term struct {
	*replica.Replica
	Number uint64
	// Tree reaches the agents.
	Tree *fanout.Root
	Log  hclog.Logger
}

// Commit writes a command, unless the term has ended: a deposed controller decides nothing.
func (t *Term) Commit(ctx context.Context, command *statepb.Command) (txn.Value, error) {
	return t.Write(ctx, t.Number, command)
}

// Loop works until ctx ends with the term.
type Loop func(ctx context.Context, term *Term)

// Run runs the loops whenever this server leads, until ctx ends. Those of one term have all
// returned before those of the next start.
func Run(ctx context.Context, r *replica.Replica, hub *fanout.Hub, log hclog.Logger, loops ...Loop) {
	for ctx.Err() == nil {
		leadership, changed := r.Leadership()
		if leadership.Leading {
			lead(ctx, &Term{Replica: r, Number: leadership.Term, Log: log}, hub, loops)
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func lead(ctx context.Context, term *Term, hub *fanout.Hub, loops []Loop) {
	term.Log.Info("this server is the controller", "term", term.Number)
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	term.Tree = hub.Lead(ctx, term.Number)
	for _, loop := range loops {
		running.Go(func() { loop(ctx, term) })
	}
	for {
		leadership, changed := term.Leadership()
		if !leadership.Leading || leadership.Term != term.Number {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
