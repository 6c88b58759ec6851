package raftstore

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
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
