// Package replica is one server's copy of the state: fsm on raftstore, with its recent events.
package replica

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/internal/wire"
	"github.com/muster-fleet/muster/raftstore"
)

// Replica adds the domain's types to a store.
type Replica struct {
	*raftstore.Store[fsm.Result]
	machine *machine
}

// Open starts a replica from what is on disk.
func Open(config raftstore.Config) (*Replica, error) {
	m := &machine{feed: newFeed(), state: fsm.New()}
	store, err := raftstore.Open(config, m)
	if err != nil {
		return nil, err
	}
	return &Replica{store, m}, nil
}

// View returns this server's state as it is now, which may be behind the cluster's. It never changes.
func (r *Replica) View() *fsm.State { return r.machine.current() }

// Latest returns a state that holds every write that had completed before the call. Only the
// leader can.
func (r *Replica) Latest(ctx context.Context) (*fsm.State, error) {
	if err := r.Read(ctx); err != nil {
		return nil, Translate(err)
	}
	return r.View(), nil
}

// Write commits a command, in the given term only unless that is zero. Only the leader can.
// The value belongs to the state, and must not be changed.
func (r *Replica) Write(ctx context.Context, term uint64, command *statepb.Command) (txn.Value, error) {
	data, err := command.MarshalVT()
	if err != nil {
		return nil, err
	}
	// Renewals go first, so that a flood of other writes costs nobody a lease.
	renewal := command.GetLock().GetRenew() != nil || command.GetPool().GetReport() != nil
	result, err := r.Propose(ctx, raftstore.Proposal{Command: data, Term: term, Urgent: renewal})
	if err != nil {
		return nil, Translate(err)
	}
	return Outcome(result)
}

// Subscribe returns a channel that is signalled after any event of interest, once View shows it,
// and a function that ends the subscription. Signals merge, and some are for nothing.
func (r *Replica) Subscribe(interests ...Interest) (<-chan struct{}, func()) {
	return r.machine.feed.subscribe(interests)
}

// EventsSince returns the events of a topic and key above a revision, and the revision up to which
// that is all of them. It is not complete if some are no longer kept.
func (r *Replica) EventsSince(after uint64, interest Interest) (events []txn.Event, upTo uint64, complete bool) {
	return r.machine.feed.since(after, interest)
}

// Outcome returns a result's value or its error.
func Outcome(result fsm.Result) (txn.Value, error) {
	if result.Err != nil {
		return nil, result.Err
	}
	return result.Value, nil
}

// As gives a command's value its type, decoding one that came from a snapshot.
func As[T any, M interface {
	*T
	wire.Message
}](value txn.Value, err error) (M, error) {
	if err != nil {
		return nil, err
	}
	switch value := value.(type) {
	case M:
		return value, nil
	case fsm.Encoded:
		message := M(new(T))
		return message, message.UnmarshalVT(value)
	default:
		return nil, api.Errorf(api.Error_invalid, "that sequence number was used for a different request")
	}
}

// Translate gives an error of the store the code that tells a caller whether to try again.
func Translate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, raftstore.ErrNotLeader):
		return api.Errorf(api.Error_unavailable, "this server is not the leader")
	case errors.Is(err, raftstore.ErrBusy):
		return api.Errorf(api.Error_busy, "the cluster has more writes waiting than it can take; try again")
	case errors.Is(err, raftstore.ErrTooLarge):
		return api.Errorf(api.Error_too_large, "the change is above the limit of %d bytes", raftstore.MaxCommandBytes)
	case errors.Is(err, raftstore.ErrUnknownOutcome):
		return api.Errorf(api.Error_outcome_unknown, "the leader was lost before it could say whether the change was made")
	default:
		return fmt.Errorf("raft: %w", err)
	}
}
