//go:build !chaos

package disk

import "time"

func injectedFaults() faults { return noFaults{} }

// WallClock is time.Now, except in the chaos build.
func WallClock() time.Time { return time.Now() }
