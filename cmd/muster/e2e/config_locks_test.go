package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
	"github.com/muster-fleet/muster/internal/limits"
)

func setValue(t *testing.T, store *client.Config, path string, value any) uint64 {
	t.Helper()
	commit, err := store.Set(ct.Context(t), path, value)
	ct.Check(t, err)
	return commit.Revision
}

func commitCandidate(t *testing.T, l *client.ConfigLock) *api.ConfigCommit {
	t.Helper()
	commit, err := l.Commit(ct.Context(t), client.CommitOptions{})
	ct.Check(t, err)
	return commit
}

func TestConfigLocks(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3})
	forwarded := c.Open(c.Followers()[0].Address)

	t.Run("the capabilities in every combination", func(t *testing.T) {
		ctx, store := ct.Context(t), forwarded.Config("combined")
		for chosen := range 16 {
			var options client.EditOptions
			var used []string
			for i, use := range []func(){
				func() { options.Timeout = time.Hour },
				func() { options.Priority = 10 },
				func() { options.UnlockAfterCommit = true },
				func() { options.Edits = []client.Edit{client.Replace("/v", chosen)} },
			} {
				if chosen&(1<<i) != 0 {
					use()
					used = append(used, api.LockCapabilities()[i])
				}
			}
			for i, left := range used {
				_, err := store.Offering(slices.Delete(slices.Clone(used), i, i+1)...).Lock(ctx, options)
				expectError(t, err, client.ErrInvalid, left+" was not agreed")
			}
			l := lockStore(t, store.Offering(used...), options)
			if options.Edits == nil {
				ct.Check(t, l.Edit(ctx, client.Replace("/v", chosen)))
			}
			ends := options.Timeout != 0 || options.UnlockAfterCommit
			unlocked := commitCandidate(t, l).Unlocked
			if described, err := store.Describe(ctx); err != nil || unlocked != ends || (described.Holder == nil) != ends {
				t.Errorf("%v: the commit says unlocked=%v, and the store is %v, %v", used, unlocked, described, err)
			}
			ct.Check(t, l.Unlock(ctx))
			expectTree(t, store, fmt.Sprintf(`{"v":%d}`, chosen))
		}
	})

	t.Run("abandoned edits never ride along", func(t *testing.T) {
		ctx, store := ct.Context(t), forwarded.Config("abandoned")
		setValue(t, store, "/b", "start")
		for name, lose := range map[string]struct {
			options client.EditOptions
			by      func(l *client.ConfigLock, own *client.Client) error
			cause   error
		}{
			"unlock":  {cause: client.ErrNotHeld, by: func(l *client.ConfigLock, _ *client.Client) error { return l.Unlock(ctx) }},
			"timeout": {cause: client.ErrHoldTimeout, options: client.EditOptions{Timeout: 50 * time.Millisecond}},
			"death":   {cause: client.ErrClosed, options: client.EditOptions{TTL: time.Second}, by: func(_ *client.ConfigLock, own *client.Client) error { return own.Close() }},
			"force": {cause: client.ErrForceReleased, by: func(*client.ConfigLock, *client.Client) error {
				_, err := store.ForceUnlock(ctx)
				return err
			}},
			"pre-emption": {cause: client.ErrPreempted, options: client.EditOptions{Priority: 10}, by: func(*client.ConfigLock, *client.Client) error {
				for _, priority := range []uint32{8, 10} {
					_, err := store.Lock(ctx, client.EditOptions{Priority: priority})
					expectError(t, err, client.ErrHeld, "held by admin")
				}
				return lockStore(t, store, client.EditOptions{Priority: 15}).Unlock(ctx)
			}},
		} {
			own := c.Open()
			lose.options.Edits = []client.Edit{client.Replace("/a", name)}
			var a *client.ConfigLock
			// On a busy machine the shortest lease may lapse before the grant.
			ct.Eventually(t, func() (err error) {
				a, err = own.Config("abandoned").Lock(ctx, lose.options)
				return err
			})
			if lose.by != nil {
				ct.Check(t, lose.by(a, own))
			}
			b := lockStore(t, store, client.EditOptions{Wait: ct.Timeout, UnlockAfterCommit: true})
			if diff, err := b.Validate(ctx, client.CommitOptions{}); err != nil || len(diff.Changes) > 0 {
				t.Errorf("after %s the candidate has %v, %v", name, diff, err)
			}
			<-a.Context().Done()
			_, err := a.Commit(ctx, client.CommitOptions{})
			if told := context.Cause(a.Context()); !errors.Is(err, lose.cause) || name != "death" && !errors.Is(told, lose.cause) {
				t.Errorf("after %s the holder was told %v, and its commit got %v", name, told, err)
			}
			ct.Check(t, b.Edit(ctx, client.Replace("/b", name)))
			commitCandidate(t, b)
			expectTree(t, store, fmt.Sprintf(`{"b":%q}`, name))
		}
	})

	t.Run("only the holder changes a locked store", func(t *testing.T) {
		ctx, store := ct.Context(t), forwarded.Config("held")
		revision := setValue(t, store, "/v", 1)
		holder := lockStore(t, store, client.EditOptions{Edits: []client.Edit{client.Replace("/v", 2)}})
		bob := "Authorization: Bearer " + ct.Decode[struct{ Token string }](c.Run("token", "create", "bob", "--role", "operator", "-o", "json")).Token
		token := fmt.Sprintf(`{"token": %d}`, holder.Token())
		for route, body := range map[string]string{
			"edit": token, "discard": token, "commit": token, "write": fmt.Sprintf(`{"rollback": %d, "wait": "0s"}`, revision),
		} {
			if status, answer := c.HTTP(c.Servers[0], "POST", "/v1/stores/held/"+route, body, bob); status != 409 || !strings.Contains(answer, "admin (") {
				t.Errorf("%s by another got %d %s", route, status, answer)
			}
		}
		commitCandidate(t, holder)
		ct.Check(t, holder.Unlock(ctx))
		expectTree(t, store, `{"v":2}`)
	})

	t.Run("a cache keeps its last good value", func(t *testing.T) {
		ctx, store := ct.Context(t), forwarded.Config("cached")
		cached, err := client.Cache[struct{ N []int }](ctx, store, "/a")
		ct.Check(t, err)
		expect := func(want string, ok func(error) bool) {
			t.Helper()
			ct.Eventually(t, func() error {
				v := cached.Load()
				return ct.Want(fmt.Sprint(v.Value.N) == want && ok(v.Err), "want %s, have %+v", want, v)
			})
		}
		good := func(err error) bool { return err == nil }
		missing := func(err error) bool { return errors.Is(err, client.ErrNotFound) }
		expect("[]", missing)
		setValue(t, store, "/a/n", []int{1, 3})
		setValue(t, store, "/a/n", []int{1, 2, 3})
		expect("[1 2 3]", good)
		setValue(t, store, "/a/n/0", "one")
		expect("[1 2 3]", func(err error) bool { return err != nil && strings.Contains(err.Error(), "cannot unmarshal") })
		_, err = store.Drop(ctx)
		ct.Check(t, err)
		expect("[1 2 3]", missing)
		setValue(t, store, "/a/n", []int{4})
		expect("[4]", good)
	})
}

func TestConfigThroughAFailover(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3, ServerArgs: []string{"--snapshot-entries", "32"}})
	ctx, open := ct.Context(t), c.Open()

	// Writers count, half of them under a lock that their commit frees, while a watcher follows.
	const writers, rounds = 4, 30
	busy := open.Config("busy")
	start := setValue(t, busy, "/other", 0)
	var working sync.WaitGroup
	for w := range writers {
		working.Go(func() {
			for round := range rounds {
				edit := client.Replace(fmt.Sprint("/count/", w), round)
				var err error
				if w%2 == 0 {
					_, err = busy.Write(ctx, client.WriteOptions{}, edit)
				} else if l, lockErr := busy.Lock(ctx, client.EditOptions{Edits: []client.Edit{edit}, UnlockAfterCommit: true, TTL: limits.MaxSessionTTL}); lockErr != nil {
					err = lockErr
				} else {
					_, err = l.Commit(ctx, client.CommitOptions{})
				}
				if err != nil {
					t.Errorf("writer %d, round %d: %v", w, round, err)
					return
				}
			}
		})
	}
	watch := func(store *client.Config, midway func()) {
		t.Helper()
		next := start + 1
		for update, err := range store.Watch(ctx, "/count", &start) {
			if ct.Check(t, err); update.Revision != next {
				t.Fatalf("the watch gave revision %d, want %d", update.Revision, next)
			}
			if next++; next == start+writers*rounds/4 {
				midway()
			} else if next > start+writers*rounds {
				return
			}
		}
	}

	// One edit waits behind the deletion of what it needs.
	queue := open.Config("queue")
	setValue(t, queue, "/if/eth0/mtu", 1500)
	holder := lockStore(t, queue, client.EditOptions{UnlockAfterCommit: true, Edits: []client.Edit{client.Delete("/if/eth0")}})
	conflict := make(chan error)
	go func() {
		_, err := queue.Lock(ctx, client.EditOptions{Edits: []client.Edit{client.Replace("/if/eth0/mtu", 9000)}, TTL: limits.MaxSessionTTL})
		conflict <- err
	}()
	awaitStoreWaiters(t, queue, 1)

	confirmed := open.Config("confirmed")
	setValue(t, confirmed, "/v", 1)
	var killed *devcluster.Node
	watch(busy, func() {
		killed = c.Leader()
		for i, within := range []time.Duration{time.Hour, time.Second} {
			_, err := confirmed.Write(ctx, client.WriteOptions{CommitOptions: client.CommitOptions{ConfirmWithin: within}}, client.Replace("/v", 2+i))
			ct.Check(t, err)
		}
		killed.Kill()
	})
	working.Wait()
	if described, err := busy.Describe(ctx); err != nil || described.Revision != start+writers*rounds || described.Holder != nil {
		t.Errorf("after %d commits the store is %v, %v", writers*rounds, described, err)
	}

	commitCandidate(t, holder)
	if err := <-conflict; !errors.Is(err, client.ErrEditConflict) || !slices.Equal(client.Paths(err), []string{"/if/eth0"}) {
		t.Errorf("the waiting edit got %v at %v", err, client.Paths(err))
	}

	for update, err := range confirmed.Watch(ctx, "", new(uint64(3))) {
		if ct.Check(t, err); update.Reason != "reverted to revision 1: not confirmed in time" {
			t.Errorf("got %v", update)
		}
		break
	}
	expectTree(t, confirmed, `{"v":1}`)

	// The server that missed most of it gives the same watch.
	c.Restart(killed)
	watch(c.Open(killed.Address).Config("busy"), func() {})
	awaitSameState(t, c)
}
