package router

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing"
)

// The headers that a router adds to a request.
const (
	// WorkerHeader holds the number of the worker.
	WorkerHeader = "Muster-Worker"
	// InheritedHeader names the code, if the worker has inherited it from one that failed.
	InheritedHeader = "Muster-Inherited"
)

// Reserved reports whether a header is Muster's to set. Some servers take _ for -.
func Reserved(name string) bool {
	const word = "muster"
	return len(name) > len(word) && (name[len(word)] == '-' || name[len(word)] == '_') && strings.EqualFold(name[:len(word)], word)
}

// Idempotent reports whether a request with this method may be sent twice (RFC 9110, 9.2.2).
func Idempotent(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	default:
		return false
	}
}

// The reasons for a failure, beside those of package routing.
var (
	// ErrNoQuorum means that the request needs a pin, which the cluster could not commit or spread in time.
	ErrNoQuorum = errors.New("the request needs a new pin, and the cluster cannot agree on one")
	// ErrPinsFull means that the request needs a pin, and the pool has its max_pins.
	ErrPinsFull = errors.New("the request needs a new pin, and the pool has its max_pins")
	// ErrUnreachable marks an attempt that failed before any of the request was sent.
	ErrUnreachable = errors.New("cannot connect to the worker")
	// ErrMayHaveRun marks the failure of a request that a worker may have received.
	ErrMayHaveRun = errors.New("the request may have run")
)

// Route returns the worker for a request. It waits only if a pin must be made first.
func (r *Router) Route(ctx context.Context, codes *routing.Codes) (routing.Route, error) {
	d, err := r.Decide(codes, r.cutOff())
	if err == nil && (d.Claim != nil || d.Unsettled) {
		return r.pin(ctx, codes)
	}
	return d.Route, err
}

// pin commits claims, and decides again, until the request has a worker on which all routers agree.
func (r *Router) pin(caller context.Context, codes *routing.Codes) (routing.Route, error) {
	ctx, cancel := context.WithTimeout(caller, limits.RouteWait)
	defer cancel()
	for {
		changed, cutOff := *r.changed.Load(), r.cutOff()
		d, err := r.Decide(codes, cutOff)
		switch {
		case err != nil || d.Claim == nil && !d.Unsettled:
			return d.Route, err
		case caller.Err() != nil:
			return routing.Route{}, context.Cause(caller)
		case cutOff || ctx.Err() != nil:
			return routing.Route{}, ErrNoQuorum
		case d.Claim != nil:
			if err := r.commit(ctx, d.Claim); api.HasCode(err, api.Error_too_large) {
				return routing.Route{}, ErrPinsFull
			} else if err != nil {
				pause(ctx, retryPause)
			}
		default:
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

// commit returns once the table shows what became of a claim. It gives up if the lease runs out.
func (r *Router) commit(ctx context.Context, claim *api.PinClaim) error {
	ctx, cancel := context.WithCancel(ctx)
	defer context.AfterFunc(r.term.Load(), cancel)()
	defer cancel()
	reached, err := r.cluster.PinCode(ctx, claim)
	if err == nil && !r.await(ctx, func() bool { return r.Status().Revision >= reached.Revision }) {
		return ctx.Err()
	}
	return err
}

// Unreachable takes in that a connection to a worker failed. It returns once the layout has changed
// or a moment has passed, and reports whether routing the request again can help.
func (r *Router) Unreachable(ctx context.Context, codes *routing.Codes, w *routing.Worker, cause error) bool {
	layout := r.Layout()
	r.judge(w, cause)
	if codes.Empty() {
		for _, m := range layout.Members {
			if m.Worker != w && !m.Failed && !m.Draining && !m.Doubted.Load() {
				return true
			}
		}
		return false
	}
	if layout.Strict() || r.cutOff() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 2*retryPause)
	defer cancel()
	r.await(ctx, func() bool { m := r.Layout().Member(w.Number); return m == nil || m.Failed })
	return true
}

// Sender makes attempts at one request.
type Sender interface {
	// Send makes one, and returns nil once the response has begun. Its error matches ErrUnreachable
	// if nothing was sent.
	Send(ctx context.Context, to routing.Route) error
	// Replayable reports whether the request is idempotent, and its body can be sent again.
	Replayable() bool
}

// Deliver routes a request and sends it, again if that is safe. An error matches ErrMayHaveRun
// unless no worker can have seen the request. The caller must End the flight, whatever the result.
func (r *Router) Deliver(ctx context.Context, flight *routing.Flight, sender Sender) error {
	var (
		giveUp time.Time
		sent   int
	)
	for {
		route, err := r.Route(ctx, &flight.Codes)
		again := false
		if err == nil {
			r.Begin(flight, route.Worker)
			if err = sender.Send(ctx, route); err == nil {
				return nil
			}
			if giveUp.IsZero() {
				giveUp = time.Now().Add(limits.RouteWait)
			}
			if errors.Is(err, ErrUnreachable) {
				again = ctx.Err() == nil && time.Now().Before(giveUp) && r.Unreachable(ctx, &flight.Codes, route.Worker, err)
			} else {
				// A worker that is only slow is still at work on the request.
				sent++
				again = ctx.Err() == nil && sent <= limits.RouteReplays && sender.Replayable() && !errors.Is(err, os.ErrDeadlineExceeded)
			}
		}
		if !again && sent > 0 {
			return fmt.Errorf("%w: %w", ErrMayHaveRun, err)
		} else if !again {
			return err
		}
	}
}
