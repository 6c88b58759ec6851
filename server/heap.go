package server

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	heapPeriod = 200 * time.Millisecond
	// maxHeadroom is the most that a busy server adds to its heap to collect less often.
	maxHeadroom = 64 << 20
	// minHeap is the runtime's own floor, which it scales by the percentage too.
	minHeap = 4 << 20
)

// paceCollector lets garbage gather for about a second between collections. A server's live heap is
// often a few megabytes, so under load the default would collect dozens of times a second; a fixed
// higher setting would cost an idle server that memory too. GOGC, if set, has the last word.
func paceCollector(ctx context.Context) error {
	if os.Getenv("GOGC") != "" {
		return nil
	}
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(samples)
	ticker := time.NewTicker(heapPeriod)
	defer ticker.Stop()
	for percent := 100; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		before := samples[0].Value.Uint64()
		metrics.Read(samples)
		headroom := min((samples[0].Value.Uint64()-before)*uint64(time.Second/heapPeriod), maxHeadroom)
		if next := 100 * int(max(1, headroom/max(samples[1].Value.Uint64(), minHeap))); next != percent {
			percent = next
			debug.SetGCPercent(percent)
		}
	}
}
