// Package service implements each operation once, as a gRPC service. The faces authenticate the
// caller and bring the call to the leader; here it is checked, and becomes a read or one command.
package service

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/server/files"
	"github.com/muster-fleet/muster/server/replica"
	"github.com/muster-fleet/muster/server/schemas"
)

// Core is what every service is built on.
type Core struct {
	Replica *replica.Replica
	Files   *files.Keeper
	Hub     *fanout.Hub
	Schemas schemas.Judge
	Self    pki.Identity
	Log     hclog.Logger
}

// Call is what a face knows of a request beyond its message.
type Call struct {
	// Caller is nil only for a method that anyone may use.
	Caller *api.Caller
	// Origin is nil for a call that is not deduplicated.
	Origin *statepb.Origin
	// Stale allows a read from this server's own copy.
	Stale bool
}

type callKey struct{}

// WithCall attaches a call to the context of its handler.
func WithCall(ctx context.Context, call *Call) context.Context {
	return context.WithValue(ctx, callKey{}, call)
}

// CallOf returns the call that a handler is serving.
func CallOf(ctx context.Context) *Call { return ctx.Value(callKey{}).(*Call) }

// read returns a linearizable state, unless the caller asked for a stale one.
func (c *Core) read(ctx context.Context) (*fsm.State, error) {
	if CallOf(ctx).Stale {
		return c.Replica.View(), nil
	}
	return c.Replica.Latest(ctx)
}

// write commits a command in the caller's name. A call that is deduplicated may write only once:
// its retry gets that result.
func (c *Core) write(ctx context.Context, command *statepb.Command) (txn.Value, error) {
	call := CallOf(ctx)
	command.Actor, command.Origin = call.Caller.GetName(), call.Origin
	return c.Replica.Write(ctx, 0, command)
}

// judge is write for a command that is made from the state. A retry gets its first result before
// anything is judged, and a command that the state finds stale is made again.
func (c *Core) judge(ctx context.Context, decide func(*fsm.State) (*statepb.Command, error)) (txn.Value, error) {
	call := CallOf(ctx)
	for {
		state, err := c.Replica.Latest(ctx)
		if err != nil {
			return nil, err
		}
		if first, answered := state.Replay(call.Caller.GetName(), call.Origin); answered {
			return replica.Outcome(first)
		}
		command, err := decide(state)
		if err != nil {
			return nil, err
		}
		if value, err := c.write(ctx, command); !api.HasCode(err, api.Error_stale) {
			return value, err
		}
	}
}

// await calls check now, and after each event of interest, until it is done. What has been
// applied is true anywhere, but what is missing may only be late: so an error counts only once a
// linearizable read repeats it.
func (c *Core) await(ctx context.Context, interest replica.Interest, check func(*fsm.State) (done bool, err error)) error {
	changed, stop := c.Replica.Subscribe(interest)
	defer stop()
	for {
		done, err := check(c.Replica.View())
		if err != nil {
			var latest *fsm.State
			if latest, err = c.read(ctx); err == nil {
				done, err = check(latest)
			}
		}
		if done || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Register issues a client id.
func (c *Core) Register(ctx context.Context, _ *api.RegisterRequest) (*api.RegisterResponse, error) {
	command := &statepb.Command{Op: &statepb.Command_Register{Register: &statepb.RegisterClient{}}}
	return replica.As[api.RegisterResponse](c.write(ctx, command))
}
