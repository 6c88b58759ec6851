package raftstore

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/muster-fleet/muster/raftstore/internal/wire"
)

func TestNewcomerVotesOnlyOnceItHasCaughtUp(t *testing.T) {
	c := newCluster(t, 1, frequentSnapshots)
	leader := c.leader()
	c.outrun(1, leader)
	newcomer := c.add()
	c.kill(newcomer)
	expectBlocked(t, func(ctx context.Context) error { return leader.AddServer(ctx, newcomer.id, newcomer.address) })
	c.write("with the newcomer away")
	c.until("it is listed", func() bool { return len(leader.members()) == 2 })
	servers, err := leader.Servers(c.ctx)
	c.must(err)
	want := []Server{
		{ID: leader.id, Address: leader.address, Voter: true, Leader: true, Reachable: true, Term: leader.term(), Applied: servers[0].Applied},
		{ID: newcomer.id, Address: newcomer.address},
	}
	if !slices.Equal(servers, want) {
		t.Errorf("got %+v, want %+v", servers, want)
	}
	c.must(c.open(newcomer))
	c.until("the leader promotes it unasked", func() bool { return slices.Contains(leader.Voters(), newcomer.id) })
	c.converge()
}

func TestAddServerRepeatsAndMoves(t *testing.T) {
	c := newCluster(t, 3, nil)
	moved := c.others(c.leader())[0]
	add := func(leader *server) error { return leader.AddServer(c.ctx, moved.id, moved.address) }
	c.onLeader(add)
	c.kill(moved)
	c.onLeader(func(leader *server) error {
		err := leader.AddServer(c.ctx, "wiped", moved.address)
		if errors.Is(err, ErrAddressInUse) {
			return nil
		}
		return errors.Join(err, errors.New("a second server got the same address"))
	})
	moved.address = "elsewhere:1"
	c.must(c.open(moved))
	c.onLeader(add)
	c.write("a")
	c.converge()
	if voters := moved.voters(); len(voters) != 3 || !slices.Contains(voters, wire.Peer{ID: moved.id, Address: moved.address}) {
		t.Errorf("voters %v", voters)
	}
}

func TestRemoveServerKeepsAQuorum(t *testing.T) {
	c := newCluster(t, 3, steady)
	first, second, dead := c.servers[0], c.servers[1], c.servers[2]
	c.kill(dead)
	for _, step := range []struct {
		on   *server
		id   string
		want error
	}{
		{first, "stranger", ErrUnknownServer},
		{first, second.id, ErrNoQuorum},
		{first, dead.id, nil},
		{first, first.id, ErrNotLeader},
		{second, first.id, nil},
		{second, second.id, ErrNoQuorum},
	} {
		if err := step.on.RemoveServer(c.ctx, step.id); !errors.Is(err, step.want) {
			t.Fatalf("%s removing %s: %v, want %v", step.on.id, step.id, err, step.want)
		}
	}
	c.must(second.Read(c.ctx))
	c.must(second.write(c.ctx, "alone"))
}
