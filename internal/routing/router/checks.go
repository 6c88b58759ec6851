package router

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing"
)

// checks holds this router's verdict on each worker. The cluster counts the votes.
type checks struct {
	judging  sync.Mutex
	checkers map[*routing.Worker]*checker
}

type checker struct {
	stop context.CancelFunc
	// now asks for a check ahead of time.
	now chan struct{}
	// judged is set once Worker.Doubted is a verdict, and against counts the checks in a row that disagree with it.
	judged  bool
	against int
}

// followWorkers gives each worker of the layout a checker, and has those that others doubt checked at once.
func (r *Router) followWorkers(life context.Context) {
	r.judging.Lock()
	defer r.judging.Unlock()
	before := r.checkers
	r.checkers = map[*routing.Worker]*checker{}
	for _, m := range r.Layout().Members {
		c := before[m.Worker]
		if delete(before, m.Worker); c == nil {
			ctx, stop := context.WithCancel(life)
			c = &checker{stop: stop, now: make(chan struct{}, 1)}
			r.running.Go(func() { r.keepChecking(ctx, m.Worker, c.now) })
		} else if m.Suspected && !m.Doubted.Load() {
			nudge(c.now)
		}
		r.checkers[m.Worker] = c
	}
	for _, gone := range before {
		gone.stop()
	}
}

func (r *Router) keepChecking(ctx context.Context, w *routing.Worker, now chan struct{}) {
	for {
		err := r.check(ctx, w.Address)
		if ctx.Err() != nil {
			return
		}
		r.judge(w, err)
		select {
		case <-now:
		case <-time.After(r.Layout().Spec.Health.Interval.AsDuration()):
		case <-ctx.Done():
			return
		}
	}
}

func (r *Router) check(ctx context.Context, address string) error {
	health := r.Layout().Spec.Health
	ctx, cancel := context.WithTimeout(ctx, health.Timeout.AsDuration())
	defer cancel()
	if health.Path == "" {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			conn.Close()
		}
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.Scheme()+"://"+address+health.Path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", "muster-health-check")
	response, err := (&http.Transport{TLSClientConfig: r.config.TLS, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("status %d", response.StatusCode)
	}
	return nil
}

// Scheme returns http or https, whichever the workers speak.
func (r *Router) Scheme() string {
	if r.config.TLS != nil {
		return "https"
	}
	return "http"
}

// TLS returns how to speak TLS to the workers, or nil.
func (r *Router) TLS() *tls.Config { return r.config.TLS }

// judge takes in the result of a check or of a connection. A refusal needs no second opinion.
func (r *Router) judge(w *routing.Worker, err error) {
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.EADDRNOTAVAIL) {
		return // This machine has run out of something, which says nothing of the worker.
	}
	r.judging.Lock()
	defer r.judging.Unlock()
	c, bad := r.checkers[w], err != nil
	if c == nil {
		return
	}
	if c.judged && bad == w.Doubted.Load() {
		c.against = 0
		return
	}
	needed := limits.CheckFailures
	if errors.Is(err, syscall.ECONNREFUSED) || !bad && !c.judged {
		needed = 1
	} else if !bad {
		needed = limits.CheckPasses
	}
	if c.against++; c.against >= needed {
		c.judged, c.against = true, 0
		w.Doubted.Store(bad)
		nudge(r.report)
	}
}

func (r *Router) verdicts() (healthy, unhealthy []uint32) {
	r.judging.Lock()
	defer r.judging.Unlock()
	for w, c := range r.checkers {
		if w.Doubted.Load() {
			unhealthy = append(unhealthy, w.Number)
		} else if c.judged {
			healthy = append(healthy, w.Number)
		}
	}
	return healthy, unhealthy
}
