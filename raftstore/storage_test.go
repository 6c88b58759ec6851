package raftstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/muster-fleet/muster/raftstore/internal/disk"
)

func frequentSnapshots(config *Config) { config.SnapshotEntries = 8 }

func (c *cluster) failure(s *server) error {
	select {
	case err := <-s.Failed():
		return err
	case <-c.ctx.Done():
		return nil
	}
}

// outrun writes until the servers given have compacted their logs past index.
func (c *cluster) outrun(index uint64, among ...*server) {
	c.until("the log is compacted", func() bool {
		c.write("filler", among...)
		return !slices.ContainsFunc(among, func(s *server) bool {
			first, _ := s.storage.log.Bounds()
			return first <= index+1
		})
	})
}

func TestWriteWaitsForTheSyncOfLeaderAndMajority(t *testing.T) {
	for name, test := range map[string]struct {
		size    int
		stalled []int
	}{
		"sole voter": {1, []int{0}},
		"leader":     {3, []int{0}},
		"followers":  {3, []int{1, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, test.size, steady)
			for _, i := range test.stalled {
				s := c.servers[i]
				_, last := s.storage.log.Bounds()
				s.fault.Store(new(func() error { // lets the write pass, and stops the sync
					if _, now := s.storage.log.Bounds(); now > last {
						<-t.Context().Done()
					}
					return t.Context().Err()
				}))
			}
			expectBlocked(t, func(ctx context.Context) error { return c.servers[0].write(ctx, "a") })
		})
	}
}

func TestLaggingServerCatchesUpBySnapshot(t *testing.T) {
	c := newCluster(t, 3, frequentSnapshots)
	late := c.others(c.leader())[0]
	c.kill(late)
	c.outrun(late.raft.LastIndex(), c.running()...)
	c.must(c.open(late))
	c.write("after")
	want := c.converge()
	if late.ledger.read().restores == 0 {
		t.Error("no snapshot was installed")
	}
	c.kill(late)
	c.must(c.open(late))
	if got := c.converge(); !slices.Equal(got, want) {
		t.Errorf("after a restart: %v, want %v", got, want)
	}
}

// Unaided, Raft installs the snapshot again and again, and keeps the stale entries.
func TestStaleTailReachingPastASnapshotIsDiscarded(t *testing.T) {
	c := newCluster(t, 3, frequentSnapshots)
	stale := c.others(c.leader())[0]
	c.kill(stale)
	last, term := stale.raft.LastIndex(), stale.term()
	log, err := disk.Open(stale.dir, disk.Sound{})
	c.must(err)
	_, stored := log.Bounds()
	for index := stored + 1; index < last+1000; index++ {
		data := appendBytes(appendStamp(nil, Stamp{Term: term}), []byte("stale"))
		c.must(log.Append([]*raft.Log{{Index: index, Term: term, Data: data}}))
	}
	c.must(log.Close())
	c.until("a new term begins", func() bool { return c.leader().Transfer(c.ctx, "") == nil })
	c.outrun(last+2, c.running()...)

	c.must(c.open(stale))
	c.write("after")
	if got := c.converge(); slices.Contains(got, "stale") {
		t.Errorf("commands %v", got)
	}
	first, end := stale.storage.log.Bounds()
	for index := first; index <= end && end > 0; index++ {
		var entry raft.Log
		if stale.storage.log.Get(index, &entry) == nil && bytes.Contains(entry.Data, []byte("stale")) {
			t.Fatalf("stale entry %d remains", index)
		}
	}
}

func TestServerStopsWhenItsDiskFails(t *testing.T) {
	c := newCluster(t, 3, nil)
	broken := c.leader()
	broken.fault.Store(new(func() error { return syscall.EIO }))
	c.write("a")
	if err := c.failure(broken); !errors.Is(err, syscall.EIO) {
		t.Errorf("failed with %v", err)
	}
	c.kill(broken)
	c.must(c.open(broken))
	if got := c.converge(); !slices.Contains(got, "a") {
		t.Errorf("commands %v", got)
	}
}

// Raft itself would panic.
func TestServerStopsWhenItCannotStoreATerm(t *testing.T) {
	c := newCluster(t, 3, steady)
	broken := c.servers[2]
	broken.fault.Store(new(func() error { return syscall.ENOSPC }))
	c.must(c.leader().Transfer(c.ctx, c.servers[1].id))
	if err := c.failure(broken); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("failed with %v", err)
	}
}

func TestServerStopsAtANewerFormat(t *testing.T) {
	for name, meet := range map[string]func(*server){
		"entry":    func(s *server) { s.raft.Apply([]byte{entryFormat + 1}, 0) },
		"command":  func(s *server) { _ = s.write(t.Context(), "unknown") },
		"snapshot": func(s *server) { _ = s.replica.Restore(io.NopCloser(strings.NewReader(strings.Repeat("\x02", 20)))) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1, steady)
			s := c.leader()
			meet(s)
			if err := c.failure(s); !errors.Is(err, ErrNewer) {
				t.Errorf("failed with %v", err)
			}
			if err := s.write(c.ctx, "later"); err == nil {
				t.Error("it went on")
			}
		})
	}
}

func TestOpenRefusesADamagedSnapshot(t *testing.T) {
	for _, file := range []string{"state.bin", "meta.json"} {
		t.Run(file, func(t *testing.T) {
			c := newCluster(t, 1, frequentSnapshots)
			s := c.leader()
			c.outrun(1, s)
			c.must(s.Close())
			paths, err := filepath.Glob(filepath.Join(s.dir, "snapshots", "*", file))
			c.must(err)
			for _, path := range paths {
				c.must(os.WriteFile(path, []byte("damaged"), 0o600))
			}
			if err := c.open(s); !errors.Is(err, ErrCorrupt) {
				t.Errorf("open: %v", err)
			}
		})
	}
}

func TestFolderBelongsToOneServer(t *testing.T) {
	c := newCluster(t, 1, steady)
	s := c.servers[0]
	if err := c.open(&server{id: s.id, dir: s.dir}); !errors.Is(err, ErrLocked) {
		t.Errorf("while in use: %v", err)
	}
	c.must(s.Close())
	if err := c.open(&server{id: "other", dir: s.dir}); !strings.Contains(fmt.Sprint(err), `belongs to server "s1"`) {
		t.Errorf("under another id: %v", err)
	}
}

func TestVoteIsStoredWholeOrNotAtAll(t *testing.T) {
	n := &node{config: Config{ID: "a", Dir: t.TempDir()}.withDefaults()}
	s, err := openStorage(n)
	if err != nil {
		t.Fatal(err)
	}
	err = errors.Join(
		s.SetUint64([]byte(voteTermKey), 4), s.Set([]byte(voteKey), []byte("b")),
		s.SetUint64([]byte(voteTermKey), 5), s.log.Close())
	s, openErr := openStorage(n)
	if err != nil || openErr != nil {
		t.Fatal(err, openErr)
	}
	defer s.log.Close()
	if s.voteTerm != 4 || string(s.candidate) != "b" {
		t.Errorf("voted for %s in term %d", s.candidate, s.voteTerm)
	}
}
