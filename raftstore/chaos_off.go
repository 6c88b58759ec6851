//go:build !chaos

package raftstore

import (
	"time"

	"github.com/muster-fleet/muster/raftstore/internal/disk"
)

func diskFaults() disk.Faults { return disk.Sound{} }

func wallClock() time.Time { return time.Now() }
