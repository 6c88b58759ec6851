//go:build chaos

package raftstore

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestControlFileBreaksClockAndDisk(t *testing.T) {
	control := filepath.Join(t.TempDir(), "control")
	t.Setenv(controlVariable, control)
	c := newCluster(t, 1, func(config *Config) { config.faults = nil })
	s := c.leader()
	order := func(words string) {
		c.must(errors.Join(os.WriteFile(control+".new", []byte(words), 0o600), os.Rename(control+".new", control)))
	}
	order("clock=24h slow=1ms\n")
	c.write("a")
	if stamp := s.ledger.read().stamps[0]; time.Until(stamp.Wall) < 23*time.Hour || stamp.Time > time.Hour {
		t.Errorf("stamp %+v", stamp)
	}
	order("stalled")
	expectBlocked(t, func(ctx context.Context) error { return s.write(ctx, "b") })
	order("full")
	if err := c.failure(s); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("failed with %v", err)
	}
}
