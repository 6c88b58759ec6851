package disk

import (
	"sync/atomic"
	"time"
)

// stopwatch tells other goroutines how long an operation has been under way.
type stopwatch struct{ since atomic.Pointer[time.Time] }

func (w *stopwatch) start() *stopwatch {
	w.since.Store(new(time.Now()))
	return w
}

func (w *stopwatch) stop() { w.since.Store(nil) }

func (w *stopwatch) elapsed() time.Duration {
	if since := w.since.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// Waiting returns how long the oldest unfinished write has waited for the disk.
func (l *Log) Waiting() time.Duration {
	return max(l.appendWatch.elapsed(), l.syncWatch.elapsed(), l.valueWatch.elapsed())
}
