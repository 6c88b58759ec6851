package rpc

import (
	"context"
	"sync"
)

// maxIdleWorkers bounds the stacks that one stream keeps between bursts.
const maxIdleWorkers = 256

// workers runs each job on a goroutine of its own, and reuses those whose stacks have already grown
// to what a call needs.
type workers struct {
	mu      sync.Mutex
	idle    []chan func()
	stopped bool
}

// newWorkers returns a pool whose goroutines end once ctx has, and their jobs.
func newWorkers(ctx context.Context) *workers {
	w := &workers{}
	context.AfterFunc(ctx, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, jobs := range w.idle {
			close(jobs)
		}
		w.idle, w.stopped = nil, true
	})
	return w
}

func (w *workers) run(job func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := len(w.idle) - 1
	if last < 0 {
		go w.work(job)
		return
	}
	w.idle[last] <- job
	w.idle = w.idle[:last]
}

func (w *workers) work(job func()) {
	jobs := make(chan func(), 1)
	for ; job != nil; job = <-jobs {
		if job(); !w.rest(jobs) {
			return
		}
	}
}

func (w *workers) rest(jobs chan func()) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped || len(w.idle) == maxIdleWorkers {
		return false
	}
	w.idle = append(w.idle, jobs)
	return true
}
