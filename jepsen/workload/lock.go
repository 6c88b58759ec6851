package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/history"
	"github.com/muster-fleet/muster/jepsen/testbed"
)

var lockWorkload = Workload{
	Name:  "lock",
	Setup: func(ctx context.Context, _ *testbed.Bed) error { return serveCounters(ctx) },
	Roles: []Role{
		{Play: contend(mutex)},
		{Play: contend(mutex, semaphore, contested), Pinned: true},
		{Play: contend(semaphore, contested)},
		{Play: contend(leadership)},
		{Play: readLocks},
		{Play: readLocksInHaste, Pinned: true},
	},
	Final: []Step{finishLocks},
	Quota: check.Quota{Least: 20, Kinds: []string{check.LockAcquire, check.LockRelease, check.LockRead, check.LockCount}},
	Check: check.Lock,
}

// lockKind is one way to use a lock.
type lockKind struct {
	name  string
	limit int
	// hold is the longest that it is held.
	hold time.Duration
	// revocable claims have priorities, hold timeouts and impatient waiters, and are released by force.
	revocable bool
}

var (
	mutex     = lockKind{name: "mutex", limit: 1, hold: 4 * time.Millisecond}
	semaphore = lockKind{name: "semaphore", limit: 2, hold: 30 * time.Millisecond}
	contested = lockKind{name: "contested", limit: 1, hold: 60 * time.Millisecond, revocable: true}
	// leadership is held through renewals and faults.
	leadership = lockKind{name: "leadership", limit: 1, hold: 2 * time.Second}

	lockKinds = []lockKind{mutex, semaphore, contested, leadership}
)

const (
	lockPrefix = "chaos/"
	// Leases last from less than a long fault to more.
	shortestLease, leaseSpread = time.Second, 2 * time.Second
	claimsPerSession           = 100
	livenessPeriod             = 5 * time.Millisecond
)

// sessionName finds the holder in a refusal.
var sessionName = regexp.MustCompile(`<[^>]+>`)

// contender is a worker with a session.
type contender struct {
	*Worker
	session *client.Session
	name    string
}

func contend(kinds ...lockKind) func(context.Context, *Worker) {
	return func(ctx context.Context, w *Worker) {
		c, err := newContender(ctx, w)
		if err != nil {
			return
		}
		defer c.close(ctx)
		for i := 0; i < claimsPerSession && c.session.Err() == nil && w.Rest(ctx, 20*time.Millisecond); i++ {
			_ = c.cycle(ctx, kinds[w.Random.IntN(len(kinds))]) // The history has the error.
		}
	}
}

func newContender(ctx context.Context, w *Worker) (c contender, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	c = contender{Worker: w, name: "<" + w.NewID() + ">"}
	c.session, err = w.Client.NewSession(ctx, client.TTL(shortestLease+w.Up(leaseSpread)), client.Name(c.name))
	return c, err
}

func (c contender) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	_ = c.session.Close(ctx) // The lease ends it otherwise.
}

// cycle takes a lock, works under it, and releases it.
func (c contender) cycle(ctx context.Context, kind lockKind) error {
	key, hold := c.Key(lockPrefix+kind.name), c.Up(kind.hold)
	claim := check.Claim{ID: c.NewID(), Session: c.name, Limit: kind.limit, Revocable: kind.revocable}
	lock, err := c.acquire(ctx, key, &claim)
	if err != nil {
		return err
	}
	work := func() {
		for until := history.Now() + hold; observe(lock, &claim) && claim.Live < until && ctx.Err() == nil; {
			time.Sleep(min(livenessPeriod, until-claim.Live))
		}
	}
	if kind.limit == 1 {
		increment(c.Worker, key, claim.Token, work)
	} else {
		work()
	}
	return c.Do(ctx, check.LockRelease, key, claim, func(ctx context.Context) (any, error) { return nil, lock.Unlock(ctx) })
}

func (c contender) acquire(ctx context.Context, key string, claim *check.Claim) (*client.Lock, error) {
	options, patience := []client.LockOption{client.Value(claim.ID), client.Limit(uint32(claim.Limit))}, 4*callTimeout
	if claim.Revocable {
		options = append(options, client.Priority(c.Random.Uint32N(3)), client.MaxHold(time.Millisecond+c.Up(2*contested.hold)))
		if c.OneIn(4) {
			patience = c.Up(contested.hold)
		}
	}
	take, try := c.session.Lock, c.OneIn(4)
	if try {
		take = c.session.TryLock
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	call := c.Begin(check.LockAcquire, key, claim)
	lock, err := take(ctx, key, options...)
	outcome := history.OutcomeOf(err)
	switch {
	case err == nil:
		claim.Token = lock.Token()
		observe(lock, claim)
	case try && outcome == history.Refused && errors.Is(err, client.ErrHeld):
		claim.Blocker = sessionName.FindString(err.Error())
	case slices.ContainsFunc(mayFollowGrant, func(target error) bool { return errors.Is(err, target) }):
		outcome = history.Unknown
	}
	call.EndAs(outcome, claim, err)
	return lock, err
}

// mayFollowGrant are the errors of a claim that may have held the lock without its client's knowledge.
var mayFollowGrant = []error{client.ErrHeld, client.ErrSessionExpired, client.ErrPreempted, client.ErrHoldTimeout, client.ErrForceReleased}

// observe reads the clock before the context, so that a freeze in between proves nothing false.
func observe(lock *client.Lock, claim *check.Claim) (live bool) {
	now := history.Now()
	if live = lock.Context().Err() == nil; live {
		claim.Live = now
	}
	return live
}

func readLocks(ctx context.Context, w *Worker) {
	kind := lockKinds[w.Random.IntN(len(lockKinds))]
	key := w.Key(lockPrefix + kind.name)
	if force := w.OneIn(10); force && kind.revocable {
		_ = w.Do(ctx, check.LockForce, key, nil, func(ctx context.Context) (any, error) {
			_, err := w.Client.ForceRelease(ctx, key)
			return nil, err
		})
	}
	_ = w.Do(ctx, check.LockRead, key, nil, func(ctx context.Context) (any, error) {
		lock, err := w.Client.GetLock(ctx, key)
		holders := []check.Claim{}
		for _, holder := range lock.GetHolders() {
			holders = append(holders, check.Claim{ID: holder.Value, Token: holder.Token})
		}
		slices.SortFunc(holders, func(a, b check.Claim) int { return cmp.Compare(a.Token, b.Token) })
		return holders, err
	})
}

// readLocksInHaste gives up early, so that a server that thaws finds a read that is newer than its
// state. One from the start of the freeze could rightly get an old answer.
func readLocksInHaste(ctx context.Context, w *Worker) {
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	readLocks(ctx, w)
}

// finishLocks waits until the dead have lost their locks, and then takes each once more.
func finishLocks(ctx context.Context, w *Worker, _ *testbed.Bed) error {
	locks, err := w.Client.Locks(ctx, lockPrefix)
	if err != nil {
		return err
	}
	if len(locks) > 0 {
		return fmt.Errorf("every client has gone, but a lock is in use: %v", locks[0])
	}
	c, err := newContender(ctx, w)
	if err != nil {
		return err
	}
	defer c.close(ctx)
	return errors.Join(c.cycle(ctx, mutex), c.cycle(ctx, semaphore))
}
