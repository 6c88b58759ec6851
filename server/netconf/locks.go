package netconf

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/yang"
)

// awaitPause spaces the attempts to hear of a grant while there is no leader.
const awaitPause = 100 * time.Millisecond

// claim is the session's request for the one lock that a store has. It stands for the NETCONF
// locks on both datastores, and is also taken unasked, since a candidate exists only under it.
type claim struct {
	*api.StoreLock
	// targets are the datastores that the client has locked.
	targets datastore
	// edited is set from an edit of the candidate until its commit or its discard.
	edited bool
	// extended marks one that used an extension, and so has agreed to be told what becomes of it.
	extended bool
}

// lockKey is the key of the events of a store's lock.
func lockKey(store string) string { return statepb.Claim_store.String() + ":" + store }

// extensionOf returns the capability that a parameter of <lock> belongs to, if any.
func extensionOf(parameter string) string {
	switch parameter {
	case "timeout":
		return api.LockTimeout
	case "priority":
		return api.LockPreemptive
	case "config":
		return api.LockWithConfig
	case api.UnlockAfterCommitting:
		return parameter
	}
	return ""
}

func (s *session) lock(ctx context.Context, c *call) error {
	target, err := c.datastore("target")
	if err != nil {
		return err
	}
	request, err := s.lockRequest(ctx, c, target)
	if err != nil {
		return err
	}
	if target == running {
		if err := s.checkUnconfirmed(ctx, request.Priority); err != nil {
			return err
		}
	}
	if s.claim != nil {
		// The client may know of a loss that this server has not seen yet.
		state, _, err := s.read(ctx)
		if err != nil {
			return err
		}
		s.followIn(state)
	}
	if s.claim != nil {
		return s.lockAgain(target, request)
	}
	if err := s.acquire(ctx, request); api.HasCode(err, api.Error_held) {
		return s.heldByAnother(ctx, err)
	} else if err != nil {
		return err
	}
	s.claim.targets, s.lost, s.excused = target, nil, 0
	if s.claim.extended {
		status := "granted"
		if s.claim.State == api.StoreLock_waiting {
			status = "waiting"
			go s.awaitGrant(ctx, s.claim.Id)
		}
		c.reply = leaf("lock-id", s.claim.Id).in(lockEventsNamespace).AppendXML(c.reply)
		c.reply = leaf("status", status).in(lockEventsNamespace).AppendXML(c.reply)
	}
	return nil
}

func (s *session) lockRequest(ctx context.Context, c *call, target datastore) (*api.LockStoreRequest, error) {
	for name := range c.parameters {
		if needed := extensionOf(name); needed != "" && !slices.Contains(s.extensions, needed) {
			return nil, failure(notSupported, "<%s> in <lock> needs the capability %s in the client's hello", name, extensionNamespace+needed)
		}
	}
	timeout, timeoutErr := c.number("timeout", 1)
	priority, priorityErr := c.number("priority", 0)
	_, emptyErr := c.choice(api.UnlockAfterCommitting, "")
	err := cmp.Or(timeoutErr, priorityErr, emptyErr)
	request := &api.LockStoreRequest{Plain: len(c.parameters) == 1, Priority: uint32(priority), UnlockAfterCommit: c.has(api.UnlockAfterCommitting)}
	if timeout > 0 {
		request.Timeout = durationpb.New(time.Duration(timeout) * time.Millisecond)
	}
	switch {
	case err != nil || !c.has("config"):
	case target != candidate:
		err = failure(invalidValue, "the <config> of a lock goes into the candidate, which must be its target").about("target", "")
	default:
		request.Edits, err = s.edits(ctx, c.parameters["config"], yang.Merge, running)
	}
	return request, err
}

// lockAgain adds the other datastore to the claim that the session has.
func (s *session) lockAgain(target datastore, request *api.LockStoreRequest) error {
	switch {
	case s.claim.State == api.StoreLock_waiting:
		return failure(operationFailed, "lock %d of this session is still waiting; <unlock> withdraws it", s.claim.Id)
	case s.claim.targets&target != 0:
		return denial(s.id, "this session has locked %s already", target)
	case target == candidate && s.claim.edited:
		return denial(0, "the candidate has changes; commit or discard them first")
	case !request.Plain:
		return failure(operationFailed, "both datastores share one lock, on the terms of the first request; give the extensions there")
	}
	s.claim.targets |= target
	return nil
}

func denial(holder uint64, format string, args ...any) error {
	return failure(lockDenied, format, args...).with(leaf("session-id", holder))
}

// heldByAnother names the holder's session, which is zero unless it is one of NETCONF.
func (s *session) heldByAnother(ctx context.Context, refusal error) error {
	var id uint64
	if state, _, err := s.read(ctx); err == nil {
		id = s.holderIn(state)
	}
	return denial(id, "%s", api.AsError(refusal).Message)
}

// checkUnconfirmed keeps running from being locked during another session's confirmed commit.
func (s *session) checkUnconfirmed(ctx context.Context, priority uint32) error {
	// Asking the leader spares the usual case the wait for this server's copy.
	if store, err := s.configs.GetStore(ctx, &api.StoreRequest{Store: s.store}); err != nil && !api.HasCode(err, api.Error_not_found) {
		return err
	} else if store.GetUnconfirmed() == nil {
		return nil
	}
	state, _, err := s.read(ctx)
	if err != nil {
		return err
	}
	revert := state.Configs.Store(s.store).Revert
	if _, alive := state.Locks.Session(revert.GetSession()); revert == nil || revert.Session == s.id || priority > revert.Priority || revert.Persist != "" && !alive {
		return nil
	}
	return denial(revert.Session, "a commit by %s awaits its confirmation", revert.Author)
}

// acquire makes the session's claim.
func (s *session) acquire(ctx context.Context, request *api.LockStoreRequest) error {
	request.Store, request.Session, request.Capabilities = s.store, s.id, request.Uses()
	lock, err := s.configs.LockStore(ctx, request)
	if err == nil {
		s.claim = &claim{StoreLock: lock, edited: len(request.Edits) > 0, extended: !request.Plain}
	} else if api.HasCode(err, api.Error_outcome_unknown) {
		s.fatal = err // Only the end of the session frees a lock whose id never came.
	}
	return err
}

// awaitGrant runs beside the session, and hands it the claim once that no longer waits.
func (s *session) awaitGrant(ctx context.Context, id uint64) {
	for ; ctx.Err() == nil; time.Sleep(awaitPause) {
		lock, err := s.configs.AwaitStoreLock(ctx, &api.AwaitStoreLockRequest{Store: s.store, Id: id})
		if err == nil {
			select {
			case s.grants <- lock:
			case <-ctx.Done():
			}
		}
		if err == nil || !api.AsError(err).Code.Transient() {
			return
		}
	}
}

func (s *session) followIn(state *fsm.State) {
	if s.claim != nil {
		s.follow(state.Configs.LockOfClaim(limits.ClaimID + s.claim.Id))
	}
}

// follow brings the claim up to what is known of it, which may be old news, and tells the client.
func (s *session) follow(lock *api.StoreLock) {
	mine := s.claim
	if mine == nil || lock.GetId() != mine.Id || lock.State <= mine.State {
		return
	}
	if mine.Token == 0 && lock.Token != 0 {
		s.notify(time.Now().UnixNano(), lockGranted(lock))
	}
	if mine.StoreLock = lock; lock.State != api.StoreLock_ended {
		return
	}
	if s.claim, s.lost = nil, lock.Cause; lock.Commit != nil {
		s.excused = mine.targets
	}
	if notice := s.lockEnded(lock); notice != nil && (mine.extended || s.subscription != nil) {
		s.notify(time.Now().UnixNano(), notice)
	}
}

// mayWrite refuses a session that has lost its lock, or does not have it yet.
func (s *session) mayWrite(ctx context.Context) error {
	if s.claim != nil && s.claim.State == api.StoreLock_waiting {
		state, _, err := s.read(ctx)
		if err != nil {
			return err
		}
		s.followIn(state)
	}
	switch {
	case s.lost != nil:
		return lost(s.lost)
	case s.claim != nil && s.claim.State == api.StoreLock_waiting:
		return failure(inUse, "lock %d of this session is still waiting, behind %s", s.claim.Id, s.claim.Behind)
	}
	return nil
}

// underLock runs a write with the claim's fencing token, making a claim for it if there is none.
func (s *session) underLock(ctx context.Context, write func(token uint64) error) error {
	if err := s.mayWrite(ctx); err != nil {
		return err
	}
	if s.claim == nil {
		if err := s.acquire(ctx, &api.LockStoreRequest{Plain: true}); err != nil {
			return err
		}
	}
	err := write(s.claim.Token)
	if s.claim != nil && s.claim.targets == 0 && !s.claim.edited {
		err = cmp.Or(err, s.release(ctx))
	}
	return err
}

// committed notes a commit, which may have ended the claim.
func (s *session) committed(commit *api.ConfigCommit) {
	if s.claim != nil {
		if s.claim.edited = false; commit.Unlocked {
			s.follow(&api.StoreLock{Id: s.claim.Id, State: api.StoreLock_ended, Token: s.claim.Token, Commit: commit})
		}
	}
}

// release ends the claim. One that turns out to be lost is reported as any other loss.
func (s *session) release(ctx context.Context) error {
	_, err := s.configs.UnlockStore(ctx, &api.UnlockStoreRequest{Store: s.store, Id: s.claim.Id})
	if err == nil {
		s.claim = nil
	} else if state, _, readErr := s.read(ctx); readErr == nil {
		s.followIn(state)
	}
	return err
}

func (s *session) unlock(ctx context.Context, c *call) error {
	target, err := c.datastore("target")
	if err != nil {
		return err
	}
	mine := s.claim
	switch {
	case mine == nil || mine.targets&target == 0:
		return s.unlockUnheld(ctx, target)
	case mine.targets == target && (target == candidate || !mine.edited):
		if err = s.release(ctx); s.lost != nil {
			return s.unlockUnheld(ctx, target)
		}
		return err
	case target == candidate && mine.edited:
		err = s.discard(ctx)
	}
	if err == nil {
		mine.targets &^= target
	}
	return err
}

func (s *session) unlockUnheld(ctx context.Context, target datastore) error {
	if s.excused&target != 0 {
		s.excused &^= target
		return nil
	}
	if cause := s.lost; cause != nil {
		s.lost = nil
		return failure(operationFailed, "%s", cause.Message).tagged(lockLost)
	}
	if err := s.checkFree(ctx); err != nil {
		return err
	}
	return failure(operationFailed, "this session has not locked %s", target)
}

// checkFree refuses if somebody else holds the store's lock.
func (s *session) checkFree(ctx context.Context) error {
	store, err := s.configs.GetStore(ctx, &api.StoreRequest{Store: s.store})
	switch holder := store.GetHolder(); {
	case err != nil && !api.HasCode(err, api.Error_not_found):
		return err
	case holder != nil && holder.Session != s.id:
		return failure(inUse, "store %s is locked by %s", s.store, holder.Owner)
	}
	return nil
}
