//go:build chaos

package raftstore

// This file is built only with -tags chaos. It lets a test harness break a
// server's disk and clock from outside the process.
//
// MUSTER_CHAOS names a control file, one for each server. Without that variable
// the build behaves like any other. With it, writes to the journal stay in the
// process's memory until they are synced, so every SIGKILL is a power loss.
//
// The file is read before each write, sync, bbolt transaction and stamp. Replace
// it by rename; remove it to heal. It holds any of these words:
//
//	full       writes and syncs fail with ENOSPC, and the server exits
//	failing    writes and syncs fail with EIO, and the server exits
//	stalled    writes and syncs block until the word is gone
//	slow=20ms  each write and sync takes that much longer, which widens the
//	           time in which a kill finds something unsynced
//	torn       the next unsynced writes reach the disk whole, in part or not at
//	           all; the server then removes the control file and kills itself
//	clock=-1h  is added to Stamp.Wall
//
// Snapshot files are not affected. To plant "reply before sync", make
// storage.sync return nil.

import (
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/raftstore/internal/disk"
)

const controlVariable = "MUSTER_CHAOS"

type orders struct {
	err           error
	stalled, torn bool
	slow, clock   time.Duration
}

// readOrders panics at a mistake in the file, which would otherwise pass for a fault survived.
func readOrders() (o orders) {
	text, _ := os.ReadFile(os.Getenv(controlVariable)) // no file, no faults
	for word := range strings.FieldsSeq(string(text)) {
		name, value, _ := strings.Cut(word, "=")
		duration, err := time.ParseDuration(value)
		switch {
		case word == "full":
			o.err = syscall.ENOSPC
		case word == "failing":
			o.err = syscall.EIO
		case word == "stalled":
			o.stalled = true
		case word == "torn":
			o.torn = true
		case name == "slow" && err == nil:
			o.slow = duration
		case name == "clock" && err == nil:
			o.clock = duration
		default:
			panic(controlVariable + ": cannot read " + word)
		}
	}
	return o
}

func diskFaults() disk.Faults {
	if os.Getenv(controlVariable) == "" {
		return disk.Sound{}
	}
	unreliable := &disk.Unreliable{}
	unreliable.Before = func() error {
		o := readOrders()
		for ; o.stalled; o = readOrders() {
			time.Sleep(5 * time.Millisecond)
		}
		time.Sleep(o.slow)
		if o.torn {
			if some, _ := unreliable.Tear(rand.New(rand.NewPCG(rand.Uint64(), 0))); some {
				_ = os.Remove(os.Getenv(controlVariable))
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				select {}
			}
		}
		return o.err
	}
	return unreliable
}

func wallClock() time.Time { return time.Now().Add(readOrders().clock) }
