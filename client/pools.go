package client

import (
	"context"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/routing"
)

// ApplyPool creates a pool, or changes it without breaking a live transaction.
func (c *Client) ApplyPool(ctx context.Context, spec *api.PoolSpec) (*api.Pool, error) {
	return api.NewPoolsClient(c.conn).ApplyPool(ctx, spec)
}

// Pools lists the pools.
func (c *Client) Pools(ctx context.Context) ([]*api.Pool, error) {
	response, err := api.NewPoolsClient(c.conn).ListPools(ctx, &api.ListPoolsRequest{})
	return response.GetPools(), err
}

// Pool returns one pool.
func (c *Client) Pool(ctx context.Context, name string) (*api.Pool, error) {
	return api.NewPoolsClient(c.conn).GetPool(ctx, &api.GetPoolRequest{Name: name})
}

// DeletePool removes a pool with its pins. Without force, it refuses one that has routers.
func (c *Client) DeletePool(ctx context.Context, name string, force bool) (*api.Pool, error) {
	return api.NewPoolsClient(c.conn).DeletePool(ctx, &api.DeletePoolRequest{Name: name, Force: force})
}

// Drain stops a worker from getting new codes. It keeps those it has; see AwaitDrained.
func (c *Client) Drain(ctx context.Context, pool string, worker uint32) (*api.Pool, error) {
	return api.NewPoolsClient(c.conn).DrainWorker(ctx, &api.WorkerRequest{Pool: pool, Worker: worker})
}

// Undrain lets a worker get new codes again.
func (c *Client) Undrain(ctx context.Context, pool string, worker uint32) (*api.Pool, error) {
	return api.NewPoolsClient(c.conn).UndrainWorker(ctx, &api.WorkerRequest{Pool: pool, Worker: worker})
}

// AwaitDrained returns once a draining worker holds nothing live. The error matches ErrConflict
// if it is undrained first.
func (c *Client) AwaitDrained(ctx context.Context, name string, worker uint32) (*api.Pool, error) {
	for {
		pool, err := c.Pool(ctx, name)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(pool.Workers, func(w *api.Worker) bool { return w.Number == worker })
		switch {
		case i < 0 || pool.Workers[i].State == api.Worker_drained:
			return pool, nil
		case pool.Workers[i].State == api.Worker_active:
			return nil, api.Errorf(api.Error_conflict, "worker %d was undrained before it was empty", worker)
		}
		if err := c.AwaitChange(ctx, api.Event_pool, name, pool.Revision); err != nil {
			return nil, err
		}
	}
}

// Explain says where a request with one code would go. The code is NAME=VALUE, or a value alone.
func (c *Client) Explain(ctx context.Context, pool, code string) (*api.CodeExplanation, error) {
	return api.NewPoolsClient(c.conn).ExplainCode(ctx, &api.ExplainCodeRequest{Pool: pool, Code: code})
}

// ErrCodesExhausted means that a Minter has given out every code of its length.
var ErrCodesExhausted = routing.ErrExhausted

// Minter makes codes that name one worker. It never repeats itself, and without its secret key no
// code tells anything of the next. It is safe for concurrent use.
type Minter struct{ minter *routing.Minter }

// NewMinter returns a minter for one of a pool's codes, taken from its Spec or written out. Codes
// have that many digits in the code's format, and start with the prefix, which may be empty.
func NewMinter(code *api.PoolCode, worker uint32, digits int, prefix string) (*Minter, error) {
	minter, err := routing.NewMinter(code, worker, digits, prefix)
	if err != nil {
		return nil, api.Errorf(api.Error_invalid, "%v", err)
	}
	return &Minter{minter}, nil
}

// Mint returns a new code.
func (m *Minter) Mint() (string, error) { return m.minter.Mint() }
