package e2e

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
	"github.com/muster-fleet/muster/internal/limits"
)

// longSession outlasts the stalls of a busy test machine.
func longSession(t *testing.T, c *client.Client) *client.Session {
	t.Helper()
	session, err := c.NewSession(ct.Context(t), client.TTL(time.Minute))
	ct.Check(t, err)
	return session
}

// lockCycles takes and releases n locks, and returns the last token.
func lockCycles(t *testing.T, session *client.Session, name string, n int) (token uint64) {
	t.Helper()
	ctx := ct.Context(t)
	for range n {
		l, err := session.Lock(ctx, name)
		ct.Check(t, err)
		token = l.Token()
		ct.Check(t, l.Unlock(ctx))
	}
	return token
}

// awaitSameState waits until every server has the same state.
func awaitSameState(t *testing.T, c *ct.Cluster) {
	t.Helper()
	var clients []*client.Client
	for _, server := range c.Servers {
		clients = append(clients, c.Open(server.Address))
	}
	ct.Eventually(t, func() error {
		hashes := map[string]string{}
		for _, one := range clients {
			digest, err := one.Digest(ct.Context(t))
			if err != nil {
				return err
			}
			hashes[digest.Sha256] = digest.Server
		}
		return ct.Want(len(hashes) == 1, "the states differ: %v", hashes)
	})
}

// Every grant takes the next token, so a write that was lost or applied twice shows in the last one.
func TestTakeoverFailsNoCallAndRepeatsNoWrite(t *testing.T) {
	faults := map[string]func(*devcluster.Node){
		"killed": (*devcluster.Node).Kill, "frozen": (*devcluster.Node).Freeze, "stopped": (*devcluster.Node).Stop,
	}
	for _, servers := range []int{3, 5} {
		c := ct.Start(t, devcluster.Options{Servers: servers})
		ctx := ct.Context(t)
		held, err := longSession(t, c.Open()).Lock(ctx, "held throughout")
		ct.Check(t, err)

		var cycles atomic.Uint64
		var workers sync.WaitGroup
		working, stop := context.WithCancel(ctx)
		for i := range 8 {
			session := longSession(t, c.Open())
			workers.Go(func() {
				for working.Err() == nil {
					l, err := session.Lock(ctx, fmt.Sprint("shared-", i%3))
					if err == nil {
						err = l.Unlock(ctx)
					}
					if err != nil {
						t.Errorf("%d servers: %v", servers, err)
						return
					}
					cycles.Add(1)
				}
			})
		}
		awaitProgress := func(after string) {
			target := cycles.Load() + 50
			ct.Eventually(t, func() error {
				return ct.Want(cycles.Load() > target || t.Failed(), "no progress after the leader was %s", after)
			})
		}
		for name, fault := range faults {
			leader := c.Leader()
			fault(leader)
			awaitProgress(name)
			if leader.Thaw(); leader.Running() {
				c.Restart()
			} else {
				c.Restart(leader)
			}
		}
		stop()
		workers.Wait()

		if last, want := lockCycles(t, longSession(t, c.Open()), "last", 1), held.Token()+cycles.Load()+1; last != want {
			t.Errorf("%d servers: the last token is %d, want %d", servers, last, want)
		}
		ct.Check(t, held.Unlock(ctx))
		awaitSameState(t, c)
		c.Kill()
	}
}

func TestRestartFromDiskAndCatchUpFromASnapshot(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3, ServerArgs: []string{"--snapshot-entries", "32"}})
	ctx, session := ct.Context(t), longSession(t, c.Open())
	held, err := session.Lock(ctx, "kept")
	ct.Check(t, err)
	bot := ct.Decode[struct{ Token string }](c.Run("token", "create", "bot", "--role", "viewer", "-o", "json")).Token

	lagging := c.Followers()[0]
	lagging.Kill()
	token := lockCycles(t, session, "busy", 400)
	c.Restart(lagging)
	awaitSameState(t, c)
	if log := lagging.LogTail(1000); !strings.Contains(log, "Installed remote snapshot") {
		t.Errorf("the lagging server caught up without a snapshot:\n%s", log)
	}

	for _, server := range c.Servers {
		server.Kill()
	}
	for _, server := range c.Servers {
		server.Argv = []string{ct.Binary(), "server", "--data-dir", server.DataDir}
	}
	c.Restart(c.Servers...)
	if next := lockCycles(t, session, "busy", 1); next != token+1 {
		t.Errorf("the first token after the restart is %d, want %d", next, token+1)
	}
	ct.Check(t, held.Unlock(ctx))
	if status, body := c.HTTP(c.Servers[0], "GET", "/v1/whoami", "", "Authorization: Bearer "+bot); status != 200 {
		t.Errorf("the token did not survive: %d %s", status, body)
	}
}

func TestOneServerSurvivesAKill(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 1})
	session := longSession(t, c.Open())
	before := lockCycles(t, session, "a", 3)
	c.Servers[0].Kill()
	c.Restart(c.Servers[0])
	if after := lockCycles(t, session, "a", 1); after != before+1 {
		t.Errorf("token %d follows %d", after, before)
	}
}

func TestWithoutQuorumOnlyStaleReadsAreAnswered(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3})
	ctx := ct.Context(t)
	_, err := longSession(t, c.Open()).Lock(ctx, "a")
	ct.Check(t, err)
	awaitSameState(t, c)
	survivor := c.Leader()
	impatient, err := client.Open(ctx, client.FromContext(c.Via(survivor.Address)), client.Patience(100*time.Millisecond))
	ct.Check(t, err)
	defer impatient.Close()
	for _, server := range c.Servers {
		if server != survivor {
			server.Kill()
		}
	}

	if _, err := impatient.GetLock(ctx, "a"); !errors.Is(err, client.ErrUnavailable) {
		t.Errorf("a linearizable read with no quorum gave %v", err)
	}
	c.Run("lock", "show", "a", "--stale").Expect(0, "held")
	if status, _ := c.HTTP(survivor, "GET", "/readyz", "", "Authorization:"); status != 503 {
		t.Errorf("/readyz gave %d", status)
	}
	if status, _ := c.HTTP(survivor, "GET", "/healthz", "", "Authorization:"); status != 200 {
		t.Errorf("/healthz gave %d", status)
	}
}

func TestWatchResumesWithNoGapOrRepeat(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3})
	ctx, session := ct.Context(t), longSession(t, c.Open())
	status, err := c.Client.Status(ctx)
	ct.Check(t, err)
	next, stop := iter.Pull2(c.Open().Watch(ctx, &api.WatchRequest{Topic: api.Event_lock, Key: "watched", After: &status.Revision}))
	defer stop()

	var token uint64
	expectCycles := func() {
		t.Helper()
		last := lockCycles(t, session, "watched", 20)
		for ; token < last; token++ {
			for _, kind := range []string{"granted", "released"} {
				event, err, _ := next()
				ct.Check(t, err)
				if event.Kind != kind || event.Token != token+1 {
					t.Fatalf("got %v, want token %d %s", event, token+1, kind)
				}
			}
		}
	}
	expectCycles()
	leader := c.Leader()
	leader.Kill()
	expectCycles()
	c.Restart(leader)
	c.Leader().Freeze()
	expectCycles()
}

func TestAWatchFromACompactedRevisionSaysSo(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 1})
	session := longSession(t, c.Open())
	var workers sync.WaitGroup
	for i := range 200 {
		workers.Go(func() { lockCycles(t, session, fmt.Sprint(i), 1+limits.EventsPerTopic/400) })
	}
	workers.Wait()
	c.Run("events", "lock", "--after", "1").Expect(1, "no longer kept")
	// A flood on one topic costs the others no history.
	c.Run("events", "session", "--after", "1", "--count", "1").Expect(0, "opened by admin")
}

func TestStatusAndTransfer(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3})
	type status struct {
		Leader  string
		Term    int
		Servers []struct {
			Name, Role, Version string
			Healthy             bool
		}
	}
	before := ct.Decode[status](c.Run("cluster", "wait", "--servers", "3", "-o", "json").Expect(0))
	for _, server := range before.Servers {
		if !server.Healthy || server.Version == "" || (server.Role == "leader") != (server.Name == before.Leader) {
			t.Errorf("status: %+v", before)
		}
	}
	target := c.Followers()[0]
	if after := ct.Decode[status](c.Run("cluster", "transfer", target.Name, "-o", "json").Expect(0)); after.Leader != target.Name || after.Term <= before.Term {
		t.Errorf("after a transfer to %s: %+v", target.Name, after)
	}
	c.Run("cluster", "transfer", "nobody").Expect(1, `no server is named "nobody"`)

	dead := c.Followers()[0]
	dead.Kill()
	for _, server := range ct.Decode[status](c.Run("status", "-o", "json").Expect(0)).Servers {
		if server.Name == dead.Name && server.Healthy {
			t.Errorf("%s is dead, and shown as healthy", dead.Name)
		}
	}
}
