package e2e

import (
	"context"
	"errors"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/muster-fleet/muster/client"
	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

type lockAttempt struct {
	lock *client.Lock
	err  error
}

// queueFor starts waiting for a lock, and returns once the claim is the given number in its queue.
func queueFor(ctx context.Context, t *testing.T, c *ct.Cluster, session *client.Session, name string, place int, options ...client.LockOption) <-chan lockAttempt {
	t.Helper()
	done := make(chan lockAttempt, 1)
	go func() {
		l, err := session.Lock(ctx, name, options...)
		done <- lockAttempt{l, err}
	}()
	awaitQueueLength(t, c, name, place)
	return done
}

func awaitQueueLength(t *testing.T, c *ct.Cluster, name string, n int) {
	t.Helper()
	ct.Eventually(t, func() error {
		l, err := c.Client.GetLock(ct.Context(t), name)
		return errors.Join(err, ct.Want(len(l.GetWaiters()) == n, "want %d waiters: %v", n, l))
	})
}

func expectError(t *testing.T, err, target error, text string) {
	t.Helper()
	if !errors.Is(err, target) || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want %v with %q", err, target, text)
	}
}

func TestLocks(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3})
	// Through one follower alone, so that every call and every wait is forwarded.
	direct, forwarded := c.Open(), c.Open(c.Followers()[0].Address)
	take := func(t *testing.T, session *client.Session, name string, options ...client.LockOption) *client.Lock {
		t.Helper()
		l, err := session.Lock(ct.Context(t), name, options...)
		ct.Check(t, err)
		return l
	}

	t.Run("first in first out, even within one session", func(t *testing.T) {
		ctx, session := ct.Context(t), longSession(t, forwarded)
		holder := take(t, session, "fifo")
		var queue []<-chan lockAttempt
		for place := range 4 {
			queue = append(queue, queueFor(ctx, t, c, session, "fifo", place+1))
		}
		for _, waiter := range queue {
			ct.Check(t, holder.Unlock(ctx))
			next := <-waiter
			ct.Check(t, next.err)
			if next.lock.Token() <= holder.Token() || holder.Context().Err() == nil {
				t.Errorf("token %d follows %d, whose context has the error %v", next.lock.Token(), holder.Token(), holder.Context().Err())
			}
			holder = next.lock
		}
		ct.Check(t, holder.Unlock(ctx))
		expectError(t, holder.Unlock(ctx), client.ErrNotHeld, "")
	})

	t.Run("a try names the holder, and a cancelled waiter leaves", func(t *testing.T) {
		ctx := ct.Context(t)
		owner, err := direct.NewSession(ctx, client.TTL(time.Minute), client.Name("nightly backup"))
		ct.Check(t, err)
		take(t, owner, "try")
		other := longSession(t, forwarded)
		_, err = other.TryLock(ctx, "try")
		expectError(t, err, client.ErrHeld, "admin (nightly backup)")

		waiting, cancel := context.WithCancel(ctx)
		waiter := queueFor(waiting, t, c, other, "try", 1)
		cancel()
		err = (<-waiter).err
		expectError(t, err, client.ErrHeld, "")
		expectError(t, err, context.Canceled, "")
		awaitQueueLength(t, c, "try", 0)

		ct.Check(t, owner.Close(ctx))
		<-owner.Done()
		_, err = other.TryLock(ctx, "try")
		ct.Check(t, err)
	})

	t.Run("a semaphore", func(t *testing.T) {
		ctx, session := ct.Context(t), longSession(t, direct)
		first := take(t, session, "slots", client.Limit(2))
		take(t, session, "slots", client.Limit(2))
		third := queueFor(ctx, t, c, session, "slots", 1, client.Limit(2))
		_, err := session.Lock(ctx, "slots")
		expectError(t, err, client.ErrConflict, "limit of 2")
		ct.Check(t, first.Unlock(ctx))
		ct.Check(t, (<-third).err)
	})

	t.Run("pre-emption says who and why, and waits for the release", func(t *testing.T) {
		ctx := ct.Context(t)
		low := take(t, longSession(t, forwarded), "urgent", client.Priority(10))
		pager, err := direct.NewSession(ctx, client.TTL(time.Minute), client.Name("on call"))
		ct.Check(t, err)
		high := queueFor(ctx, t, c, pager, "urgent", 1, client.Priority(90))
		<-low.Context().Done()
		expectError(t, context.Cause(low.Context()), client.ErrPreempted, "by admin (on call): priority 90 is above 10")
		awaitQueueLength(t, c, "urgent", 1)
		expectError(t, low.Unlock(ctx), client.ErrPreempted, "")
		ct.Check(t, (<-high).err)
	})

	t.Run("a hold timeout frees the lock of a holder that ignores it", func(t *testing.T) {
		ctx := ct.Context(t)
		stubborn, err := direct.NewSession(ctx, client.TTL(4*time.Second))
		ct.Check(t, err)
		l, err := stubborn.Lock(ctx, "bounded", client.MaxHold(time.Second))
		ct.Check(t, err)
		take(t, longSession(t, direct), "bounded")
		expectError(t, l.Err(), client.ErrHoldTimeout, "held for 1s")
		if deadline, _ := l.Deadline(); deadline.After(time.Now()) {
			t.Errorf("the lock was granted again before the old holder's deadline, %v", deadline)
		}
	})

	t.Run("the command line shows and forces", func(t *testing.T) {
		l := take(t, longSession(t, direct), "db/forced")
		type shown struct {
			Name    string
			Holders []struct{ Token uint64 }
			Waiters []struct{}
		}
		got := ct.Decode[[]shown](c.Run("lock", "list", "db/", "-o", "json").Expect(0))
		if len(got) != 1 || got[0].Name != "db/forced" || got[0].Holders[0].Token != l.Token() || got[0].Waiters == nil {
			t.Errorf("lock list: %+v", got)
		}
		c.Run("lock", "release", "db/forced").Expect(2, "--force")
		c.Run("lock", "release", "db/forced", "--force").Expect(0, "revoked")
		<-l.Context().Done()
		expectError(t, l.Unlock(ct.Context(t)), client.ErrForceReleased, "by admin")
		c.Run("lock", "show", "db/forced").Expect(0, "is free")
	})

	t.Run("an election", func(t *testing.T) {
		ctx := ct.Context(t)
		next, stop := iter.Pull2(forwarded.Observe(ctx, "primary"))
		defer stop()
		expectLeader := func(value string) {
			t.Helper()
			if leader, err, _ := next(); err != nil || leader.Value != value {
				t.Fatalf("observed %+v, %v; want %q", leader, err, value)
			}
		}
		expectLeader("")
		_, err := direct.Leader(ctx, "primary")
		expectError(t, err, client.ErrNoLeader, "")

		first, err := longSession(t, direct).Campaign(ctx, "primary", "db-1")
		ct.Check(t, err)
		expectLeader("db-1")
		second := queueFor(ctx, t, c, longSession(t, direct), "primary", 1, client.Value("db-2"))
		ct.Check(t, first.Resign(ctx))
		expectLeader("db-2")
		if leader, err := direct.Leader(ctx, "primary"); err != nil || leader.Token != (<-second).lock.Token() {
			t.Errorf("the leader is %+v, %v", leader, err)
		}
	})

	t.Run("a holder that is cut off knows before the next grant", func(t *testing.T) {
		ctx, proxy := ct.Context(t), ct.NewProxy(t, c.Leader().Address)
		session, err := c.Open(proxy.Address).NewSession(ctx, client.TTL(3*time.Second))
		ct.Check(t, err)
		old := take(t, session, "cut")
		proxy.DropRequests.Store(true)
		next := take(t, longSession(t, direct), "cut")
		if old.Context().Err() == nil || next.Token() <= old.Token() {
			t.Errorf("token %d was granted while the context of token %d was live", next.Token(), old.Token())
		}
		expectError(t, old.Unlock(ctx), client.ErrSessionExpired, "")
		_, err = session.Lock(ctx, "cut")
		expectError(t, err, client.ErrSessionExpired, "")
	})

	t.Run("an acquire whose answer is lost leaves no lock behind", func(t *testing.T) {
		ctx, proxy := ct.Context(t), ct.NewProxy(t, c.Leader().Address)
		session := longSession(t, c.Open(proxy.Address))
		proxy.DropReplies.Store(true)
		waiting, cancel := context.WithCancel(ctx)
		failed := make(chan error)
		go func() {
			_, err := session.Lock(waiting, "unanswered")
			failed <- err
		}()
		holders := func(n int) func() error {
			return func() error {
				l, err := direct.GetLock(ctx, "unanswered")
				return errors.Join(err, ct.Want(len(l.GetHolders()) == n, "want %d holders: %v", n, l))
			}
		}
		ct.Eventually(t, holders(1))
		cancel()
		expectError(t, <-failed, client.ErrOutcomeUnknown, "")
		ct.Eventually(t, holders(0))
		ct.Check(t, session.Err())
	})

	t.Run("bad requests", func(t *testing.T) {
		ctx, session := ct.Context(t), longSession(t, direct)
		_, err := direct.NewSession(ctx, client.TTL(time.Hour))
		expectError(t, err, client.ErrInvalid, "between 1s and 1m0s")
		_, err = session.Lock(ctx, "two\nlines")
		expectError(t, err, client.ErrInvalid, "control characters")
		_, err = session.Lock(ctx, strings.Repeat("x", 513))
		expectError(t, err, client.ErrTooLarge, "512")
		_, err = session.Lock(ctx, "big", client.Value(strings.Repeat("x", 8<<20)))
		expectError(t, err, client.ErrTooLarge, "limit")
		take(t, session, strings.Repeat("x", 512))
	})
}

// An election must not give a dead holder a new lease, or a lock could be kept for ever.
func TestElectionsDoNotRestartALease(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3})
	ctx, doomed := ct.Context(t), c.Open()
	session, err := doomed.NewSession(ctx, client.TTL(2*time.Second))
	ct.Check(t, err)
	_, err = session.Lock(ctx, "abandoned")
	ct.Check(t, err)
	ct.Check(t, doomed.Close())
	expectError(t, session.Err(), client.ErrClosed, "")

	next := longSession(t, c.Open())
	ct.Eventually(t, func() error {
		_, _ = c.Client.Transfer(ctx, "") // One that fails only makes the wait shorter.
		_, err := next.TryLock(ctx, "abandoned")
		return err
	})
}
