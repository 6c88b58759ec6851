package client

import (
	"context"
	"crypto/tls"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/routing"
	"github.com/muster-fleet/muster/internal/routing/router"
)

// The headers that a worker gets from a dispatcher or a Router's transport.
const (
	// WorkerHeader holds the worker's own number.
	WorkerHeader = router.WorkerHeader
	// InheritedHeader names the request's code, if that belonged to a worker which has failed.
	InheritedHeader = router.InheritedHeader
)

// Errors of routing, for errors.Is.
var (
	// ErrNoWorker means that no healthy worker takes new requests.
	ErrNoWorker = routing.ErrNoWorker
	// ErrWorkerFailed means that a strict pool refused a code whose worker is unhealthy or unknown.
	ErrWorkerFailed = routing.ErrStrict
	// ErrNoQuorum means that the request needs a pin, on which the cluster could not agree in time.
	ErrNoQuorum = router.ErrNoQuorum
	// ErrPinsFull means that the request needs a pin, and the pool has its max_pins.
	ErrPinsFull = router.ErrPinsFull
	// ErrMayHaveRun is matched by the failure of a request that a worker may have received. After
	// any other error from a Router's transport, it was never sent.
	ErrMayHaveRun = router.ErrMayHaveRun
)

// Code is a correlation code: its Name in the pool, and its Value.
type Code = routing.Value

// Route is where a request goes.
type Route struct {
	Worker  uint32
	Address string
	// Inherited names the deciding code if it belonged to a worker which has failed.
	Inherited string
}

// Router routes a pool's requests in this process, in agreement with every dispatcher and every
// other Router. It is safe for concurrent use, and one is enough for a process.
type Router struct{ live *router.Router }

// RouterOption changes how a Router works.
type RouterOption func(*router.Config)

// RouterName sets the name that `muster pool show` gives the router.
func RouterName(name string) RouterOption { return func(c *router.Config) { c.Name = name } }

// WorkerTLS says that the workers speak TLS, for health checks and for Transport.
func WorkerTLS(config *tls.Config) RouterOption { return func(c *router.Config) { c.TLS = config } }

// NewRouter returns a router once it has the pool's table. ctx bounds only that. The client's token
// needs the role dispatcher.
func (c *Client) NewRouter(ctx context.Context, pool string, options ...RouterOption) (*Router, error) {
	config := router.Config{Pool: pool}
	for _, option := range options {
		option(&config)
	}
	live, err := router.Start(ctx, api.NewRoutersClient(c.conn), config)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(c.conn.Context(), func() { _ = live.Close() })
	return &Router{live}, nil
}

// Close gives up the router's lease. One that is left to lapse holds up new pins for five seconds.
func (r *Router) Close() error { return r.live.Close() }

// Ready reports whether the router holds its lease. Without one it goes on routing from its last
// table, but may disagree with the others.
func (r *Router) Ready() bool { return r.live.Ready() }

// Route returns the worker for a request with these codes, in any order. It neither waits nor
// allocates, unless a pin must be committed first.
func (r *Router) Route(ctx context.Context, codes ...Code) (Route, error) {
	return r.route(ctx, false, codes)
}

// RouteInitial is Route for the first request of a flow, which can go to a slot's next owner.
func (r *Router) RouteInitial(ctx context.Context, codes ...Code) (Route, error) {
	return r.route(ctx, true, codes)
}

func (r *Router) route(ctx context.Context, initial bool, values []Code) (Route, error) {
	var codes routing.Codes
	codes.Initial = initial
	if err := r.live.Layout().Take(&codes, values); err != nil {
		return Route{}, api.Errorf(api.Error_invalid, "%v", err)
	}
	to, err := r.live.Route(ctx, &codes)
	if err != nil {
		return Route{}, err
	}
	return Route{Worker: to.Number, Address: to.Address, Inherited: to.Inherited}, nil
}
