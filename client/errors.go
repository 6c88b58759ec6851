package client

import (
	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/batchconn"
)

// Errors for errors.Is. The error that a call returns has a message that says more.
var (
	// ErrHeld means that a lock could not be had in time.
	ErrHeld = api.Errorf(api.Error_held, "the lock is held")
	// ErrPreempted means that a higher priority took the lock.
	ErrPreempted = api.Errorf(api.Error_preempted, "the lock was pre-empted")
	// ErrHoldTimeout means that the lock was held for its MaxHold.
	ErrHoldTimeout = api.Errorf(api.Error_hold_timeout, "the lock was held for too long")
	// ErrForceReleased means that an operator took the lock away.
	ErrForceReleased = api.Errorf(api.Error_force_released, "the lock was released by force")
	// ErrNotHeld means that the lock was unlocked already.
	ErrNotHeld = api.Errorf(api.Error_not_held, "the lock is not held")
	// ErrSessionExpired means that a session has ended, or can no longer be sure that it has not.
	ErrSessionExpired = api.Errorf(api.Error_session_expired, "the session has expired")

	// ErrInvalid means that a request is malformed.
	ErrInvalid = api.Errorf(api.Error_invalid, "invalid request")
	// ErrTooLarge means that a stated limit was passed.
	ErrTooLarge = api.Errorf(api.Error_too_large, "too large")
	// ErrNotFound means that what a call names does not exist.
	ErrNotFound = api.Errorf(api.Error_not_found, "not found")
	// ErrExists means that what a call would create exists.
	ErrExists = api.Errorf(api.Error_exists, "already exists")
	// ErrConflict means that the present state refuses the call.
	ErrConflict = api.Errorf(api.Error_conflict, "conflict")
	// ErrUnauthenticated means that the token is unknown, expired or revoked.
	ErrUnauthenticated = api.Errorf(api.Error_unauthenticated, "not authenticated")
	// ErrDenied means that the token's role does not allow the call.
	ErrDenied = api.Errorf(api.Error_denied, "permission denied")
	// ErrCompacted means that a watch cannot start from so old a revision.
	ErrCompacted = api.Errorf(api.Error_compacted, "the revision is no longer kept")
	// ErrSlowWatcher means that a watch fell too far behind.
	ErrSlowWatcher = api.Errorf(api.Error_slow_watcher, "the watch fell behind")

	// ErrUnavailable means that no leader could be reached. Unless the error also matches
	// ErrOutcomeUnknown, nothing changed.
	ErrUnavailable = api.Errorf(api.Error_unavailable, "the cluster is unavailable")
	// ErrOutcomeUnknown means that a write was given up on, and may or may not have been applied.
	ErrOutcomeUnknown = batchconn.ErrOutcomeUnknown
	// ErrClosed means that the client has been closed.
	ErrClosed = batchconn.ErrClosed
)

// transient reports whether a call that failed this way may yet succeed.
func transient(err error) bool { return err != nil && api.AsError(err).Code.Transient() }
