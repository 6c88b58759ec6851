package raftstore

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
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
	c := newCluster(t, 3, func(config *Config) { config.SnapshotEntries = 8 })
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
