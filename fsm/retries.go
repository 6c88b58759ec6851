package fsm

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"sort"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/table"
	"github.com/muster-fleet/muster/internal/txn"
)

// Encoded is a result's value as a snapshot holds it.
type Encoded []byte

// MarshalVT returns the bytes as they are.
func (e Encoded) MarshalVT() ([]byte, error) { return e, nil }

// retries makes writes happen exactly once, by keeping their results for as long as a retry may come.
type retries struct {
	lastClient uint64
	clients    table.Table[uint64, *client]
	keyed      table.Table[string, keyedResult] // by actor and idempotency key
	// Nothing waits for these expiries, so they ask for no tick; any entry sweeps them.
	clientTimers table.Timers[uint64]
	keyTimers    table.Timers[string]
	// mark is replaced by each clone. Every write changes its client, so one that bears this mark,
	// and which therefore no clone shares, is changed in place.
	mark *byte
}

type client struct {
	actor        string
	acknowledged uint64
	expires      time.Duration
	results      []numberedResult // by sequence
	mark         *byte
}

type numberedResult struct {
	Result
	sequence uint64
}

type keyedResult struct {
	Result
	fingerprint []byte
	expires     time.Duration
}

func newRetries() *retries {
	return &retries{
		clients:      table.New[uint64, *client](),
		keyed:        table.New[string, keyedResult](),
		clientTimers: table.NewTimers(cmp.Less[uint64]),
		keyTimers:    table.NewTimers(cmp.Less[string]),
		mark:         new(byte),
	}
}

func (r *retries) clone() *retries {
	r.mark = new(byte)
	return &retries{r.lastClient, r.clients.Clone(), r.keyed.Clone(), r.clientTimers.Clone(), r.keyTimers.Clone(), new(byte)}
}

// Replay returns the answer that a write from origin would get without being run: its first
// result, or a refusal.
func (s *State) Replay(actor string, origin *statepb.Origin) (Result, bool) {
	c, _ := s.retries.clients.Get(origin.GetClient())
	return s.retries.replay(actor, origin, c)
}

func (r *retries) replay(actor string, origin *statepb.Origin, c *client) (Result, bool) {
	switch {
	case origin.GetKey() != "":
		first, ok := r.keyed.Get(keyOf(actor, origin))
		if ok && !bytes.Equal(first.fingerprint, origin.Fingerprint) {
			return refuse(api.Error_invalid, "that Idempotency-Key was used for a different request; give each request its own")
		}
		return first.Result, ok
	case origin.GetClient() == 0:
		return Result{}, false
	case c == nil || c.actor != actor:
		return refuse(api.Error_client_expired, "the cluster no longer knows this client, so the outcome of an earlier attempt at this write is unknown")
	case origin.Sequence < c.acknowledged:
		return refuse(api.Error_cancelled, "the client has given up on this write")
	}
	if at, ok := c.find(origin.Sequence); ok {
		return c.results[at].Result, true
	}
	return Result{}, false
}

// once runs a write, unless it is a retry or its result could not be kept.
func (r *retries) once(tx *txn.Tx, origin *statepb.Origin, run func() Result) Result {
	c, _ := r.clients.Get(origin.GetClient())
	result, answered := r.replay(tx.Actor, origin, c)
	switch {
	case answered:
	case origin.GetKey() != "":
		if r.keyed.Len() >= limits.IdempotencyKeys {
			result, _ = refuse(api.Error_busy, "the cluster remembers as many idempotency keys as it can; try again later")
		} else if result = run(); decided(result) {
			r.keepKeyed(keyOf(tx.Actor, origin), keyedResult{result, origin.Fingerprint, tx.Now + limits.IdempotencyKeyAge})
		}
	case c != nil:
		c = r.touch(tx.Now, origin, c)
		// The oldest write is let through, or the client could never acknowledge anything.
		if len(c.results) >= limits.ResultsPerClient && origin.Sequence > origin.Acknowledged {
			result, _ = refuse(api.Error_busy, "this client has too many unacknowledged writes")
		} else if result = run(); decided(result) {
			c.keep(origin.Sequence, result)
		}
	default:
		result = run()
	}
	return result
}

// decided is false for a result that a retry must not get, but run again.
func decided(result Result) bool {
	return result.Err == nil || (result.Err.Code != api.Error_stale && !result.Err.Code.Transient())
}

// touch keeps a client alive, drops what it acknowledges, and returns a record that may be changed.
func (r *retries) touch(now time.Duration, origin *statepb.Origin, c *client) *client {
	acknowledged := max(c.acknowledged, origin.Acknowledged)
	done, _ := c.find(acknowledged)
	if c.mark == r.mark {
		clear(c.results[:done])
		c.results = c.results[done:]
	} else {
		c = &client{actor: c.actor, expires: c.expires, results: slices.Clone(c.results[done:]), mark: r.mark}
		r.clients.Set(origin.Client, c)
	}
	c.acknowledged = acknowledged
	// Rounding moves the timer once a minute, not once a write.
	if expires := (now + limits.ClientIdle).Truncate(time.Minute) + time.Minute; expires != c.expires {
		r.clientTimers.Move(origin.Client, c.expires, expires)
		c.expires = expires
	}
	return c
}

func (c *client) find(sequence uint64) (int, bool) {
	at := sort.Search(len(c.results), func(i int) bool { return c.results[i].sequence >= sequence })
	return at, at < len(c.results) && c.results[at].sequence == sequence
}

func (c *client) keep(sequence uint64, result Result) {
	at, _ := c.find(sequence)
	c.results = slices.Insert(c.results, at, numberedResult{result, sequence})
}

func (r *retries) keepKeyed(key string, result keyedResult) {
	r.keyed.Set(key, result)
	r.keyTimers.Move(key, 0, result.expires)
}

func (r *retries) register(tx *txn.Tx) (*api.RegisterResponse, error) {
	if r.clients.Len() >= limits.Clients {
		return nil, api.Errorf(api.Error_busy, "the cluster has %d registered clients, which is the limit", limits.Clients)
	}
	r.lastClient++
	r.touch(tx.Now, &statepb.Origin{Client: r.lastClient}, &client{actor: tx.Actor})
	return &api.RegisterResponse{Client: r.lastClient}, nil
}

func (r *retries) sweep(now time.Duration) {
	for id, due := r.clientTimers.Due(now); due; id, due = r.clientTimers.Due(now) {
		c, _ := r.clients.Get(id)
		r.clientTimers.Move(id, c.expires, 0)
		r.clients.Delete(id)
	}
	for key, due := r.keyTimers.Due(now); due; key, due = r.keyTimers.Due(now) {
		result, _ := r.keyed.Get(key)
		r.keyTimers.Move(key, result.expires, 0)
		r.keyed.Delete(key)
	}
}

func (r *retries) Save(w *table.Writer) {
	table.WriteList(w, func(yield func(*statepb.Client) bool) {
		for id, c := range r.clients.All() {
			yield(&statepb.Client{Id: id, Actor: c.actor, Acknowledged: c.acknowledged, Expires: int64(c.expires)})
		}
	})
	table.WriteList(w, func(yield func(*statepb.KeptResult) bool) {
		for id, c := range r.clients.All() {
			for _, result := range c.results {
				yield(encode(result.Result, &statepb.Origin{Client: id, Sequence: result.sequence}, 0))
			}
		}
		for key, result := range r.keyed.All() {
			yield(encode(result.Result, &statepb.Origin{Key: key, Fingerprint: result.fingerprint}, result.expires))
		}
	})
}

func (r *retries) Load(in *table.Reader) {
	for c := range table.ReadList[statepb.Client](in) {
		r.clients.Set(c.Id, &client{actor: c.Actor, acknowledged: c.Acknowledged, expires: time.Duration(c.Expires), mark: r.mark})
		r.clientTimers.Move(c.Id, 0, time.Duration(c.Expires))
	}
	for kept := range table.ReadList[statepb.KeptResult](in) {
		result := Result{Err: kept.Error}
		if result.Err == nil {
			result.Value = Encoded(kept.Value)
		}
		if key := kept.Origin.GetKey(); key != "" {
			r.keepKeyed(key, keyedResult{result, kept.Origin.Fingerprint, time.Duration(kept.Expires)})
		} else if c, ok := r.clients.Get(kept.Origin.GetClient()); ok {
			c.keep(kept.Origin.Sequence, result)
		} else {
			in.Fail(errors.New("it holds a result for a client that it does not list"))
		}
	}
}

func encode(result Result, origin *statepb.Origin, expires time.Duration) *statepb.KeptResult {
	kept := &statepb.KeptResult{Origin: origin, Error: result.Err, Expires: int64(expires)}
	if result.Value != nil {
		// Generated messages fail to encode only for want of a required field, which proto3 lacks.
		kept.Value, _ = result.Value.MarshalVT()
	}
	return kept
}

func keyOf(actor string, origin *statepb.Origin) string { return actor + " " + origin.Key }

func refuse(code api.Error_Code, message string) (Result, bool) {
	return Result{Err: &api.Error{Code: code, Message: message}}, true
}
