package fanout

import (
	"context"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/limits"
)

// Interval returns the time between heartbeats in a fleet of the given size,
// where base is that time in a small one.
func Interval(base time.Duration, hosts int) time.Duration {
	return max(base, min(base*time.Duration(hosts)/limits.HeartbeatHosts, limits.MaxHeartbeat))
}

// clock issues beats and judges their echoes. It advances by the larger of
// monotonic and wall time, because the first stands still while a machine is
// suspended and the second can be set back.
type clock struct {
	mu      sync.Mutex
	last    time.Time
	elapsed time.Duration
}

// beat returns a reading, which is never zero.
func (c *clock) beat() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if !c.last.IsZero() {
		c.elapsed += max(now.Sub(c.last), now.Round(0).Sub(c.last.Round(0)))
	}
	c.last = now
	return int64(c.elapsed) + 1
}

// recent reports whether echo is a beat from the last few intervals.
func (c *clock) recent(echo int64, interval time.Duration) bool {
	age := time.Duration(c.beat() - echo)
	return echo > 0 && age >= 0 && age < limits.SilentBeats*interval
}

// every calls tick each period until ctx ends. Ticks that the process sleeps
// through are not made up for. Silence is measured by counting them, so that a
// node that was itself frozen or starved does not blame its peers.
func every(ctx context.Context, period time.Duration, tick func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			tick()
		}
	}
}
