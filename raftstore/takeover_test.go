package raftstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Raft's timers are out of reach here, so only the takeover can elect.
func TestCrashedLeaderIsReplacedWithoutATimeout(t *testing.T) {
	for _, size := range []int{3, 5} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			c := newCluster(t, size, steady)
			c.write("before")
			c.converge()
			old := c.leader()
			term := old.term()
			c.kill(old)
			c.write("after")
			if got := c.converge(); !slices.Equal(got, []string{"before", "after"}) || c.leader().term() != term+1 {
				t.Errorf("commands %v; term %d after %d", got, c.leader().term(), term)
			}
		})
	}
}

func TestCutOffLeaderIsReplacedAndServesNothing(t *testing.T) {
	c := newCluster(t, 3, nil)
	old := c.leader()
	heal := c.isolate(old)
	read := make(chan error, 1)
	go func() { read <- old.Read(c.ctx) }()
	if err := old.write(c.ctx, "lost"); !errors.Is(err, ErrUnknownOutcome) && !errors.Is(err, ErrNotLeader) {
		t.Errorf("write without a quorum: %v", err)
	}
	if err := <-read; !errors.Is(err, ErrNotLeader) {
		t.Errorf("read without a quorum: %v", err)
	}
	c.write("kept", c.others(old)...)
	heal()
	if got := c.converge(); slices.Contains(got, "lost") || !slices.Contains(got, "kept") {
		t.Errorf("commands %v", got)
	}
}

func TestClosingLeaderLeavesNoWriteInDoubt(t *testing.T) {
	c := newCluster(t, 3, steady)
	old := c.leader()
	const writers = 16
	acknowledged := make([]int, writers)
	var writing sync.WaitGroup
	for i := range writers {
		writing.Go(func() {
			err := old.write(c.ctx, "w")
			for ; err == nil; err = old.write(c.ctx, "w") {
				acknowledged[i]++
			}
			if !errors.Is(err, ErrNotLeader) {
				t.Error(err)
			}
		})
	}
	c.until("writes flow", func() bool { return len(old.ledger.read().state.Commands) > 100 })
	c.must(old.Close())
	writing.Wait()
	total := 0
	for _, n := range acknowledged {
		total += n
	}
	if applied := len(c.converge()); applied != total {
		t.Errorf("%d writes acknowledged, %d applied", total, applied)
	}
}

func TestSurvivorWithTheBestLogTakesOver(t *testing.T) {
	c := newCluster(t, 3, steady)
	old, behind, ahead := c.servers[0], c.servers[1], c.servers[2]
	heal := c.isolate(behind, old)
	c.write("a")
	heal()
	c.kill(old)
	if leader := c.leader(); leader != ahead {
		t.Errorf("%s took over", leader.id)
	}
}

// One follower finds the leader gone, as it would behind a firewall.
func TestOneFollowerCannotDeposeTheLeader(t *testing.T) {
	c := newCluster(t, 3, steady)
	leader, lonely := c.servers[0], c.servers[1]
	view, _ := lonely.observe()
	expectBlocked(t, func(ctx context.Context) error {
		lonely.replaceLeader(view, func() bool { return ctx.Err() == nil })
		return ctx.Err()
	})
	if c.leader() != leader || leader.term() != view.Term {
		t.Error("there was an election")
	}
	if err := lonely.stand(view.Term - 1); err == nil {
		t.Error("it obeyed an order from an earlier term")
	}
}

func TestLeaderWithAStalledDiskGivesWay(t *testing.T) {
	c := newCluster(t, 3, func(config *Config) { config.ElectionTimeout = 100 * time.Millisecond })
	old := c.leader()
	resume := old.stall(t)
	if err := old.write(c.ctx, "renew"); !errors.Is(err, ErrUnknownOutcome) && !errors.Is(err, ErrNotLeader) {
		t.Errorf("write on a stalled disk: %v", err)
	}
	c.write("kept", c.others(old)...)
	if view, _ := old.Leadership(); view.Leading {
		t.Error("it still claims to lead")
	}
	resume()
	if got := c.converge(); !slices.Contains(got, "kept") {
		t.Errorf("commands %v", got)
	}
}

func TestTransferPicksALiveVoterOrChangesNothing(t *testing.T) {
	c := newCluster(t, 3, steady)
	old, dead, live := c.servers[0], c.servers[1], c.servers[2]
	c.kill(dead)
	if err := old.Transfer(c.ctx, dead.id); !errors.Is(err, ErrNoQuorum) {
		t.Errorf("to a dead server: %v", err)
	}
	if err := old.Transfer(c.ctx, "stranger"); !errors.Is(err, ErrUnknownServer) {
		t.Errorf("to a stranger: %v", err)
	}
	c.must(old.write(c.ctx, "a"))
	c.must(old.Transfer(c.ctx, ""))
	// It has only just won, so this waits for its opening entry.
	c.must(live.write(c.ctx, "b"))
}

// Each round cuts the power to some servers in the middle of a stream of writes.
func TestNoAcknowledgedWriteIsLostToPowerCuts(t *testing.T) {
	c := newCluster(t, 3, func(config *Config) {
		config.ElectionTimeout, config.SnapshotEntries = 100*time.Millisecond, 40
	})
	random := rand.New(rand.NewPCG(1, 2))
	var mu sync.Mutex
	acknowledged := map[string]int{}
	for round := range 8 {
		store := c.leader().Store
		var writing sync.WaitGroup
		var count atomic.Int32
		ctx, cancel := context.WithCancel(c.ctx)
		for writer := range 4 {
			writing.Go(func() {
				defer count.Add(100)
				for i := 0; ; i++ {
					command := fmt.Sprint(round, "/", writer, "/", i)
					place, err := store.Propose(ctx, Proposal{Command: []byte(command)})
					if err != nil {
						return
					}
					mu.Lock()
					acknowledged[command] = place
					mu.Unlock()
					count.Add(1)
				}
			})
		}
		c.until("writes flow", func() bool { return count.Load() >= 100 })
		victims := slices.Clone(c.servers)
		random.Shuffle(3, func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
		victims = victims[:1+round%3]
		for _, s := range victims {
			s.stop(errClosed)
		}
		for _, s := range victims {
			c.kill(s)
			c.must(c.open(s))
		}
		cancel()
		writing.Wait()
	}
	commands := c.converge()
	for command, place := range acknowledged {
		if place > len(commands) || commands[place-1] != command {
			t.Fatalf("%s was acknowledged as number %d and is not there", command, place)
		}
	}
}
