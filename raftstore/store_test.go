package raftstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

func TestConcurrentWritesShareEntriesAndGetTheirOwnResults(t *testing.T) {
	c := newCluster(t, 3, steady)
	leader := c.leader()
	const writers = 300
	places := make([]int, writers)
	release := leader.ledger.block()
	var queued, done sync.WaitGroup
	queued.Add(writers)
	for i := range writers {
		done.Go(func() {
			ticket, err := leader.Submit(c.ctx, Proposal{Command: fmt.Append(nil, "w", i), Urgent: i%3 == 0})
			queued.Done()
			if err == nil {
				places[i], err = ticket.Wait(c.ctx)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	queued.Wait()
	release()
	done.Wait()
	commands := c.converge()
	for i, place := range places {
		if want := fmt.Sprint("w", i); commands[place-1] != want {
			t.Fatalf("%s got the result of %s", want, commands[place-1])
		}
	}
	if entries := len(leader.ledger.read().stamps); entries > maxFlights+1 {
		t.Errorf("%d writes took %d entries", writers, entries)
	}
}

func TestFollowerRefusesWritesAndReads(t *testing.T) {
	c := newCluster(t, 3, steady)
	leader := c.leader()
	follower := c.others(leader)[0]
	if err := follower.write(c.ctx, "a"); !errors.Is(err, ErrNotLeader) {
		t.Errorf("write: %v", err)
	}
	if err := follower.Read(c.ctx); !errors.Is(err, ErrNotLeader) {
		t.Errorf("read: %v", err)
	}
	c.until("the follower names the leader", func() bool {
		view, _ := follower.Leadership()
		return view == Leadership{Term: leader.term(), LeaderID: leader.id, LeaderAddress: leader.address}
	})
	c.must(leader.Read(c.ctx))
}

func TestRestartOfAllServersKeepsEveryWrite(t *testing.T) {
	c := newCluster(t, 3, frequentSnapshots)
	for i := range 30 {
		c.write(fmt.Sprint("w", i))
	}
	before := c.converge()
	for _, s := range c.servers {
		c.kill(s)
	}
	for _, s := range c.servers {
		c.must(c.open(s))
		if !s.HasState() || s.Bootstrap() == nil {
			t.Fatal("a restarted server could start a new cluster")
		}
	}
	if after := c.converge(); !slices.Equal(after, before) {
		t.Errorf("had %v, now %v", before, after)
	}
}

func TestQueuesAreBoundedApartAndUrgentGoesFirst(t *testing.T) {
	c := newCluster(t, 1, steady)
	leader := c.leader()
	if _, err := leader.Propose(c.ctx, Proposal{Command: make([]byte, MaxCommandBytes+1)}); !errors.Is(err, ErrTooLarge) {
		t.Errorf("oversized command: %v", err)
	}
	release := leader.reign.Load().hold()
	bulk := Proposal{Command: bytes.Repeat([]byte("b"), 1<<20)}
	var last Ticket[int]
	for {
		ticket, err := leader.Submit(c.ctx, bulk)
		if errors.Is(err, ErrBusy) {
			break
		}
		c.must(err)
		last = ticket
	}
	urgent, err := leader.Submit(c.ctx, Proposal{Command: []byte("renew"), Urgent: true})
	c.must(err)
	release()
	if place, err := urgent.Wait(c.ctx); err != nil || place != 1 {
		t.Errorf("the urgent command was number %d (%v)", place, err)
	}
	_, err = last.Wait(c.ctx)
	c.must(err)
	c.until("the bytes call for a snapshot", func() bool { return leader.storage.base.Load().index > 0 })
}

func TestLargestCommandReachesFollowers(t *testing.T) {
	c := newCluster(t, 3, steady)
	late := c.others(c.leader())[0]
	c.kill(late)
	for _, size := range []int{1, appendBytesLimit - 1, MaxCommandBytes, 1} {
		c.write(strings.Repeat("x", size))
	}
	// Retries are paced by the timeout, which is long here. A new term starts them at once.
	c.must(c.open(late))
	c.must(c.leader().Transfer(c.ctx, c.others(c.leader())[1].id))
	if got := c.converge(); len(got) != 4 {
		t.Errorf("commands %v", got)
	}
}

func TestCommandIsBoundToItsTerm(t *testing.T) {
	c := newCluster(t, 1, steady)
	leader := c.leader()
	if _, err := leader.Propose(c.ctx, Proposal{Command: []byte("a"), Term: leader.term() - 1}); !errors.Is(err, ErrNotLeader) {
		t.Errorf("command for an earlier term: %v", err)
	}
	stale := appendBytes(appendStamp(nil, Stamp{Term: leader.term() - 1, Time: time.Hour}), []byte("b"))
	c.must(leader.raft.Apply(stale, 0).Error())
	_, err := leader.Propose(c.ctx, Proposal{Command: []byte("c"), Term: leader.term()})
	c.must(err)
	if got := c.converge(); !slices.Equal(got, []string{"c"}) || leader.Now() >= time.Hour {
		t.Errorf("commands %v at %v", got, leader.Now())
	}
}

func TestAbandonedWriteHasAnUnknownOutcome(t *testing.T) {
	c := newCluster(t, 1, steady)
	leader := c.leader()
	defer leader.ledger.block()()
	ctx, cancel := context.WithCancel(c.ctx)
	ticket, err := leader.Submit(ctx, Proposal{Command: []byte("a")})
	c.must(err)
	cancel()
	if _, err := ticket.Wait(ctx); !errors.Is(err, ErrUnknownOutcome) || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestTicksRunOnlyWhileATimerIsPending(t *testing.T) {
	c := newCluster(t, 1, steady)
	leader := c.leader()
	c.write("timer 20ms")
	c.until("the timer fires", func() bool { return leader.ledger.read().state.Fired > 0 })
	if seen := leader.ledger.read(); seen.state.Fired < seen.stamps[0].Time+20*time.Millisecond || len(seen.stamps) > 2 {
		t.Errorf("fired at %v after the entries %v", seen.state.Fired, seen.stamps)
	}
	if entry, wait := leader.reign.Load().nextEntry(); entry != nil || wait != never {
		t.Errorf("with no timer, the next tick is in %v", wait)
	}
	c.write("timer 1h")
	c.until("a distant timer brings ticks", func() bool { return len(leader.ledger.read().stamps) > 3 })
}

func TestClusterTimeSurvivesAndSkipsAnOutage(t *testing.T) {
	began := time.Now()
	c := newCluster(t, 1, func(config *Config) { config.SnapshotEntries = 2 })
	s := c.servers[0]
	c.write("timer 50ms")
	c.until("the timer fires", func() bool { return s.ledger.read().state.Fired > 0 })
	c.until("a snapshot covers it", func() bool { return s.storage.base.Load().index > 0 })
	fired := s.ledger.read().state.Fired
	c.kill(s)
	const outage = 300 * time.Millisecond
	time.Sleep(outage)
	c.must(c.open(s))
	if now := c.leader().Now(); now < fired || now > time.Since(began)-outage {
		t.Errorf("cluster time is %v; it was %v, and a leader ran for at most %v", now, fired, time.Since(began)-outage)
	}
}

func TestReadWaitsForCommittedWrites(t *testing.T) {
	c := newCluster(t, 3, steady)
	leader := c.leader()
	release := leader.ledger.block()
	defer release()
	commit := leader.raft.CommitIndex()
	_, err := leader.Submit(c.ctx, Proposal{Command: []byte("a")})
	c.must(err)
	c.until("the write commits", func() bool { return leader.raft.CommitIndex() > commit })
	expectBlocked(t, leader.Read)
	release()
	c.must(leader.Read(c.ctx))
}

// Raft's lease is long here, so the leader still believes that it leads.
func TestReadNeedsAMajorityOfVoters(t *testing.T) {
	c := newCluster(t, 3, steady)
	leader := c.leader()
	c.must(leader.Read(c.ctx))
	voters, learner := c.others(leader), c.add()
	leader.changingMembers.Lock() // prevents its promotion
	defer leader.changingMembers.Unlock()
	c.must(leader.raft.AddNonvoter(raft.ServerID(learner.id), raft.ServerAddress(learner.address), 0, 0).Error())
	c.must(leader.Read(c.ctx))
	c.isolate(leader, voters...)
	expectBlocked(t, leader.Read)
}

// expectBlocked checks something that must never finish, by giving it a while.
func expectBlocked(t *testing.T, call func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 150*time.Millisecond)
	defer cancel()
	if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("returned %v; want it to wait", err)
	}
}
