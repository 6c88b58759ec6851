package service

import (
	"cmp"
	"context"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/config"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/server/replica"
)

// Configs serves api.Configs.
type Configs struct{ *Core }

// NegotiateConfig agrees on lock capabilities.
func (Configs) NegotiateConfig(_ context.Context, offer *api.ConfigCapabilities) (*api.ConfigCapabilities, error) {
	agreed := slices.DeleteFunc(api.LockCapabilities(), func(name string) bool {
		return len(offer.Capabilities) > 0 && !slices.Contains(offer.Capabilities, name)
	})
	return &api.ConfigCapabilities{Capabilities: agreed}, nil
}

// WriteConfig commits edits, or queues them.
func (s Configs) WriteConfig(ctx context.Context, request *api.WriteConfigRequest) (*api.ConfigCommit, error) {
	if err := checkWrite(request); err != nil {
		return nil, err
	}
	command := &statepb.ConfigCommand{Op: &statepb.ConfigCommand_Write{Write: request}}
	return replica.As[api.ConfigCommit](s.commitEdits(ctx, request.Store, command, &request.Edits))
}

// ConfirmConfig stops a pending revert.
func (s Configs) ConfirmConfig(ctx context.Context, request *api.ConfirmConfigRequest) (*api.ConfigCommit, error) {
	return replica.As[api.ConfigCommit](s.commit(ctx, request.Store, &statepb.ConfigCommand{Op: &statepb.ConfigCommand_Confirm{Confirm: request}}))
}

// DropStore deletes a store.
func (s Configs) DropStore(ctx context.Context, request *api.StoreRequest) (*api.Store, error) {
	return replica.As[api.Store](s.commit(ctx, request.Store, &statepb.ConfigCommand{Op: &statepb.ConfigCommand_Drop{Drop: request}}))
}

// LockStore claims a store's lock.
func (s Configs) LockStore(ctx context.Context, request *api.LockStoreRequest) (*api.StoreLock, error) {
	if err := checkLockStore(request); err != nil {
		return nil, err
	}
	request.Capabilities = nil
	command := &statepb.ConfigCommand{Op: &statepb.ConfigCommand_Lock{Lock: request}}
	return replica.As[api.StoreLock](s.commitEdits(ctx, request.Store, command, &request.Edits))
}

// AwaitStoreLock waits until a lock is granted, or ends.
func (s Configs) AwaitStoreLock(ctx context.Context, request *api.AwaitStoreLockRequest) (*api.StoreLock, error) {
	state, err := s.readStore(ctx, request.Store)
	if err != nil {
		return nil, err
	}
	actor := CallOf(ctx).Caller.Name
	current, claim, err := state.Configs.Lock(actor, request.Store, request.Id)
	if err != nil {
		return nil, err
	}
	err = s.await(ctx, replica.Interest{Session: claim.Session, Claim: claim.Claim}, func(state *fsm.State) (done bool, err error) {
		current, _, err = state.Configs.Lock(actor, request.Store, request.Id)
		return current.GetState() > min(request.State, api.StoreLock_held), err
	})
	return current, err
}

// UnlockStore ends a lock.
func (s Configs) UnlockStore(ctx context.Context, request *api.UnlockStoreRequest) (*api.StoreLock, error) {
	return replica.As[api.StoreLock](s.commit(ctx, request.Store, &statepb.ConfigCommand{Op: &statepb.ConfigCommand_Unlock{Unlock: request}}))
}

// ForceUnlockStore takes a lock from its holder.
func (s Configs) ForceUnlockStore(ctx context.Context, request *api.StoreRequest) (*api.Store, error) {
	return replica.As[api.Store](s.commit(ctx, request.Store, &statepb.ConfigCommand{Op: &statepb.ConfigCommand_ForceUnlock{ForceUnlock: request}}))
}

// EditCandidate changes the holder's candidate.
func (s Configs) EditCandidate(ctx context.Context, request *api.EditCandidateRequest) (*api.StoreLock, error) {
	command := &statepb.ConfigCommand{Op: &statepb.ConfigCommand_Edit{Edit: request}}
	return replica.As[api.StoreLock](s.commitEdits(ctx, request.Store, command, &request.Edits))
}

// CommitCandidate makes the holder's candidate the running tree.
func (s Configs) CommitCandidate(ctx context.Context, request *api.CommitCandidateRequest) (*api.ConfigCommit, error) {
	if err := checkCommitOptions(request.Options); err != nil {
		return nil, err
	}
	return replica.As[api.ConfigCommit](s.commit(ctx, request.Store, &statepb.ConfigCommand{Op: &statepb.ConfigCommand_Commit{Commit: request}}))
}

// DiscardCandidate drops the holder's edits.
func (s Configs) DiscardCandidate(ctx context.Context, request *api.DiscardCandidateRequest) (*api.StoreLock, error) {
	return replica.As[api.StoreLock](s.commit(ctx, request.Store, &statepb.ConfigCommand{Op: &statepb.ConfigCommand_Discard{Discard: request}}))
}

// commitEdits moves the edits out of the command's request, so that only the leader parses JSON.
func (s Configs) commitEdits(ctx context.Context, store string, command *statepb.ConfigCommand, requested *[]*api.ConfigEdit) (txn.Value, error) {
	edits, err := configtree.RequestEdits(*requested)
	if err != nil {
		return nil, err
	}
	command.Edits, *requested = configtree.AppendEdits(nil, edits...), nil
	return s.commit(ctx, store, command, edits...)
}

// commit writes a command, with a verdict on it and its edits if the store has a schema.
func (s Configs) commit(ctx context.Context, store string, command *statepb.ConfigCommand, edits ...configtree.Edit) (txn.Value, error) {
	if err := checkStoreName(store); err != nil {
		return nil, err
	}
	entry := &statepb.Command{Op: &statepb.Command_Config{Config: command}}
	if _, judged := config.Subject(command); !judged || s.Replica.View().Configs.Store(store).Schema == nil {
		if value, err := s.write(ctx, entry); !api.HasCode(err, api.Error_stale) {
			return value, err
		}
	}
	defer s.Schemas.Turn(store)()
	decide := func(state *fsm.State) (*statepb.Command, error) {
		return entry, s.Schemas.Decide(state.Configs, CallOf(ctx).Caller.GetName(), command, edits)
	}
	// The log checks what a verdict was made from, so only a refusal needs a linearizable read.
	if _, err := decide(s.Replica.View()); err == nil {
		if value, err := s.write(ctx, entry); !api.HasCode(err, api.Error_stale) {
			return value, err
		}
	}
	return s.judge(ctx, decide)
}

func checkStoreName(name string) error { return limits.CheckName("the store's name", name) }

func checkWrite(request *api.WriteConfigRequest) error {
	if (len(request.Edits) > 0) == (request.Rollback != nil) {
		return api.Errorf(api.Error_invalid, "a write has either edits or a revision to roll back to")
	}
	return cmp.Or(checkCommitOptions(request.Options), limits.CheckDuration("the wait", request.Wait.AsDuration(), 0, limits.Duration))
}

func checkCommitOptions(options *api.CommitOptions) error {
	if within := options.GetConfirmWithin(); within != nil {
		if err := limits.CheckDuration("the time to confirm", within.AsDuration(), limits.ConfigShortestTimer, limits.Duration); err != nil {
			return err
		}
	}
	return cmp.Or(
		limits.CheckText("the reason", options.GetReason(), limits.ConfigReasonBytes),
		limits.CheckText("persist", options.GetNetconf().GetPersist(), limits.ConfigReasonBytes),
	)
}

func checkLockStore(request *api.LockStoreRequest) error {
	if request.Plain && (request.Session == 0 || request.Priority > 0) {
		return api.Errorf(api.Error_invalid, "a plain lock needs a session, and has no priority")
	}
	if request.Timeout != nil {
		if err := limits.CheckDuration("the timeout", request.Timeout.AsDuration(), limits.ConfigShortestTimer, limits.Duration); err != nil {
			return err
		}
	}
	return cmp.Or(request.CheckCapabilities(), limits.CheckDuration("the wait", request.Wait.AsDuration(), 0, limits.Duration))
}
