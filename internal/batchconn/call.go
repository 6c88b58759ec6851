package batchconn

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/wire"
)

const (
	minRetry = 2 * time.Millisecond
	maxRetry = 250 * time.Millisecond
)

// ErrOutcomeUnknown marks a write that may or may not have been applied.
var ErrOutcomeUnknown = api.Errorf(api.Error_outcome_unknown, "the change may or may not have been made")

type staleKey struct{}

// Stale returns a context whose reads any server may answer from its own copy.
func Stale(ctx context.Context) context.Context { return context.WithValue(ctx, staleKey{}, true) }

// call is one unary call, from its first attempt until its caller returns.
type call struct {
	message *api.Call
	rule    *api.Rule
	started time.Time
	done    chan outcome

	// Under Conn.mu.
	on      *stream // where its latest attempt is
	resting bool    // its caller has an outcome to act on
	// doubt is set once an attempt has gone without a clear answer.
	doubt bool
}

type outcome struct {
	response []byte
	err      error
	final    bool // not to be tried again
}

// Invoke makes a unary call. A write is applied at most once however often it is sent; if the
// caller has to give up without knowing, the error matches ErrOutcomeUnknown.
func (c *Conn) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	rule := wire.RuleOf(method)
	payload, err := request.(wire.Message).MarshalVT()
	if err != nil {
		return err
	}
	if len(payload) > limits.RequestBytes {
		return api.Errorf(api.Error_too_large, "the request is %d bytes long; the limit is %d", len(payload), limits.RequestBytes)
	}
	for {
		message := &api.Call{Method: method, Request: payload, Stale: rule.GetRepeatable() && ctx.Value(staleKey{}) != nil}
		if !rule.GetRepeatable() {
			if message.Client, err = c.register(ctx); err != nil {
				return err
			}
		}
		data, err := c.roundTrip(ctx, &call{message: message, rule: rule, started: time.Now(), done: make(chan outcome, 1)})
		if err == nil {
			return response.(wire.Message).UnmarshalVT(data)
		}
		// An idle client's id expires. Only a write that is known not to have run may take a new one.
		if !api.HasCode(err, api.Error_client_expired) {
			return err
		}
	}
}

func (c *Conn) register(ctx context.Context) (uint64, error) {
	if id := c.clientID(); id != 0 {
		return id, nil
	}
	select {
	case c.registering <- struct{}{}:
		defer func() { <-c.registering }()
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	if id := c.clientID(); id != 0 {
		return id, nil
	}
	registered, err := api.NewStreamClient(c).Register(ctx, &api.RegisterRequest{})
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.client = registered.Client
	return c.client, nil
}

func (c *Conn) clientID() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.client
}

func (c *Conn) roundTrip(ctx context.Context, k *call) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	var failingSince time.Time
	for delay := minRetry; ; delay = min(2*delay, maxRetry) {
		if err := c.submit(k); err != nil {
			return nil, c.finish(k, err)
		}
		var result outcome
		select {
		case result = <-k.done:
		case <-ctx.Done():
			return nil, c.finish(k, context.Cause(ctx))
		}
		if result.err == nil {
			return result.response, nil
		}
		if failingSince.IsZero() {
			failingSince = time.Now()
		}
		if result.final || time.Since(failingSince) > c.config.Patience {
			return nil, c.finish(k, result.err)
		}
		select {
		case <-time.After(delay/2 + rand.N(delay)):
		case <-ctx.Done():
			return nil, c.finish(k, context.Cause(ctx))
		}
	}
}

// submit starts an attempt.
func (c *Conn) submit(k *call) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	if k.message.Sequence == 0 {
		k.message.Sequence = c.next
		c.pending[c.next] = k
		c.next++
	}
	k.resting = false
	c.dispatch(k)
	return nil
}

// dispatch sends a call along the route, unless it is there already or there is none.
func (c *Conn) dispatch(k *call) {
	route := c.route
	if route == nil && k.message.Stale {
		route = c.anyStream()
	}
	if k.resting || route == nil || route == k.on {
		return
	}
	c.withdraw(k)
	// If the route has come back, the call's own cancel may still be waiting there, and would end it unanswered.
	route.cancels = slices.DeleteFunc(route.cancels, func(sequence uint64) bool { return sequence == k.message.Sequence })
	k.on = route
	route.calls.Put(k.message)
}

// withdraw stops waiting for the attempt in progress, if any.
func (c *Conn) withdraw(k *call) {
	if k.on == nil {
		return
	}
	if k.rule.GetWaits() {
		k.on.cancels = append(k.on.cancels, k.message.Sequence)
		k.on.calls.Nudge()
	}
	k.on, k.doubt = nil, true
}

func (c *Conn) deliver(from *stream, replies []*api.Reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, reply := range replies {
		k := c.pending[reply.Sequence]
		if k == nil || k.resting || (reply.Error != nil && k.on != from) {
			continue
		}
		if k.on == from {
			k.on = nil
		}
		if reply.Error == nil {
			c.forget(k)
			c.settle(k, outcome{response: reply.Response})
			continue
		}
		switch code := reply.Error.Code; {
		case code == api.Error_outcome_unknown:
			k.doubt = true
		case code == api.Error_client_expired:
			if c.client == k.message.Client {
				c.client = 0
			}
		case !code.Transient() && code != api.Error_cancelled && code != api.Error_unauthenticated:
			// A retry gets the first result, so this refusal speaks for every attempt.
			k.doubt = false
		}
		c.settle(k, outcome{err: reply.Error, final: !reply.Error.Code.Transient()})
	}
}

// settle wakes a call's caller, unless it is awake already.
func (c *Conn) settle(k *call, result outcome) {
	if !k.resting {
		k.resting = true
		k.done <- result
	}
}

// finish ends a call that failed, and returns the error for its caller.
func (c *Conn) finish(k *call, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	// An outcome that came just as the caller gave up goes unread.
	unread := len(k.done) > 0
	c.forget(k)
	if (k.doubt || unread) && !k.rule.GetRepeatable() && !errors.Is(err, ErrOutcomeUnknown) {
		return fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	return err
}

func (c *Conn) forget(k *call) {
	c.withdraw(k)
	delete(c.pending, k.message.Sequence)
	for c.floor < c.next {
		if oldest := c.pending[c.floor]; oldest != nil && oldest.message.Client != 0 {
			return
		}
		c.floor++
	}
}
