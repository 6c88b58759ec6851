package fanout

import (
	"context"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/limits"
)

// itemOverhead stands for the memory of a queued item beyond its encoding.
const itemOverhead = 64

// outbox is a queue with many writers, who never wait, and one reader.
type outbox[T any] struct {
	limit int
	wake  chan struct{}

	mu    sync.Mutex
	items []sized[T]
	bytes int
}

type sized[T any] struct {
	item  T
	bytes int
}

func newOutbox[T any](limitBytes int) *outbox[T] {
	return &outbox[T]{limit: limitBytes, wake: make(chan struct{}, 1)}
}

// put queues item, or reports that there is no room for it.
func (o *outbox[T]) put(item T, bytes int) bool {
	bytes += itemOverhead
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.bytes+bytes > o.limit {
		return false
	}
	o.items = append(o.items, sized[T]{item, bytes})
	o.bytes += bytes
	signal(o.wake)
	return true
}

// take removes about a frame's worth of the oldest items.
func (o *outbox[T]) take() []T {
	o.mu.Lock()
	defer o.mu.Unlock()
	var batch []T
	for bytes := 0; len(batch) < len(o.items) && bytes < limits.LinkFrameBytes; {
		next := &o.items[len(batch)]
		batch = append(batch, next.item)
		bytes += next.bytes
		o.bytes -= next.bytes
		*next = sized[T]{}
	}
	if o.items = o.items[len(batch):]; len(o.items) > 0 {
		signal(o.wake)
	} else {
		o.items = nil
	}
	return batch
}

// pump calls send with a batch each time the outbox is woken, until send fails
// or ctx ends. A wake with nothing queued gives an empty batch.
func (o *outbox[T]) pump(ctx context.Context, send func([]T) error) error {
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-o.wake:
			if err := send(o.take()); err != nil {
				return err
			}
		}
	}
}

// gather lets the next batch build up, after a node with so many children has sent one upwards.
func gather(children int) {
	// A timer cannot be relied on for less than a millisecond.
	if gap := min(time.Duration(children)*limits.BatchGapPerChild, limits.MaxBatchGap); gap >= time.Millisecond {
		time.Sleep(gap)
	}
}

// oneByOne adapts a stream that takes single messages to pump.
func oneByOne[T any](send func(T) error) func([]T) error {
	return func(batch []T) error {
		for _, item := range batch {
			if err := send(item); err != nil {
				return err
			}
		}
		return nil
	}
}

// drain handles each message from a stream, and returns the first error of either.
func drain[T any](receive func() (T, error), handle func(T) error) error {
	for {
		message, err := receive()
		if err == nil {
			err = handle(message)
		}
		if err != nil {
			return err
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
