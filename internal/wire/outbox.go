package wire

import (
	"runtime"
	"sync"

	"github.com/muster-fleet/muster/internal/limits"
)

const yieldEvery = 16

// Outbox gathers what many goroutines have to send, for one that packs it into frames. It has no
// timer: a frame holds whatever arrived while the last was being written.
type Outbox[T interface{ SizeVT() int }] struct {
	mu    sync.Mutex
	items []T
	ready chan struct{}
	// singles counts the frames since one had several items. It belongs to the caller of Take.
	singles int
}

// NewOutbox returns an empty outbox.
func NewOutbox[T interface{ SizeVT() int }]() *Outbox[T] {
	return &Outbox[T]{ready: make(chan struct{}, 1)}
}

// Put queues an item. It never blocks.
func (o *Outbox[T]) Put(item T) {
	o.mu.Lock()
	o.items = append(o.items, item)
	first := len(o.items) == 1
	o.mu.Unlock()
	if first {
		o.Nudge()
	}
}

// Nudge makes Ready fire although nothing may be queued.
func (o *Outbox[T]) Nudge() {
	select {
	case o.ready <- struct{}{}:
	default:
	}
}

// Ready fires when there is something to Take.
func (o *Outbox[T]) Ready() <-chan struct{} { return o.ready }

// Take returns one frame's worth of items, in order.
func (o *Outbox[T]) Take() []T {
	// Goroutines that were woken together get to add their items. For a lone caller that only
	// costs, so after a frame of one it is tried just now and then.
	if o.singles%yieldEvery == 0 {
		runtime.Gosched()
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	count, size := 0, 0
	for ; count < len(o.items); count++ {
		if size += o.items[count].SizeVT(); size > limits.FrameBytes && count > 0 {
			break
		}
	}
	if o.singles++; count > 1 {
		o.singles = 0
	}
	taken := o.items[:count:count]
	if o.items = o.items[count:]; len(o.items) > 0 {
		o.Nudge()
	} else {
		o.items = nil
	}
	return taken
}
