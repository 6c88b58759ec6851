package fsm

import (
	"bytes"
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
	clients    table.Table[uint64, client]
	results    table.Table[call, Result]
	keyed      table.Table[string, keyedResult] // by actor and idempotency key
	// Nothing waits for these expiries, so they ask for no tick; any entry sweeps them.
	clientTimers table.Timers[uint64]
	keyTimers    table.Timers[string]
}

type client struct {
	actor        string
	acknowledged uint64
	kept         int
	expires      time.Duration
}

type call struct {
	client, sequence uint64
}

type keyedResult struct {
	Result
	fingerprint []byte
	expires     time.Duration
}

func newRetries() *retries {
	return &retries{
		clients: table.New[uint64, client](),
		results: table.NewFunc[call, Result](func(a, b call) bool {
			return a.client < b.client || (a.client == b.client && a.sequence < b.sequence)
		}),
		keyed:        table.New[string, keyedResult](),
		clientTimers: table.NewTimers(func(a, b uint64) bool { return a < b }),
		keyTimers:    table.NewTimers(func(a, b string) bool { return a < b }),
	}
}

func (r *retries) clone() *retries {
	return &retries{r.lastClient, r.clients.Clone(), r.results.Clone(), r.keyed.Clone(), r.clientTimers.Clone(), r.keyTimers.Clone()}
}

// Replay returns the answer that a write from origin would get without being run: its first
// result, or a refusal.
func (s *State) Replay(actor string, origin *statepb.Origin) (Result, bool) {
	return s.retries.replay(actor, origin)
}

func (r *retries) replay(actor string, origin *statepb.Origin) (Result, bool) {
	if origin.GetKey() != "" {
		first, ok := r.keyed.Get(keyOf(actor, origin))
		if ok && !bytes.Equal(first.fingerprint, origin.Fingerprint) {
			return refuse(api.Error_invalid, "that Idempotency-Key was used for a different request; give each request its own")
		}
		return first.Result, ok
	}
	if origin.GetClient() == 0 {
		return Result{}, false
	}
	c, ok := r.clients.Get(origin.Client)
	switch {
	case !ok || c.actor != actor:
		return refuse(api.Error_client_expired, "the cluster no longer knows this client, so the outcome of an earlier attempt at this write is unknown")
	case origin.Sequence < c.acknowledged:
		return refuse(api.Error_cancelled, "the client has given up on this write")
	}
	return r.results.Get(call{origin.Client, origin.Sequence})
}

// admit answers a command that must not be run: a retry, or one whose result could not be kept.
func (r *retries) admit(tx *txn.Tx, origin *statepb.Origin) (Result, bool) {
	if result, answered := r.replay(tx.Actor, origin); answered {
		return result, true
	}
	if origin.GetKey() != "" && r.keyed.Len() >= limits.IdempotencyKeys {
		return refuse(api.Error_busy, "the cluster remembers as many idempotency keys as it can; try again later")
	}
	if origin.GetClient() != 0 && r.touch(tx.Now, origin) >= limits.ResultsPerClient && origin.Sequence > origin.Acknowledged {
		// The oldest write is let through, or the client could never acknowledge anything.
		return refuse(api.Error_busy, "this client has too many unacknowledged writes")
	}
	return Result{}, false
}

// touch keeps a client alive, drops what it acknowledges, and returns how many results remain.
func (r *retries) touch(now time.Duration, origin *statepb.Origin) int {
	c, _ := r.clients.Get(origin.Client)
	// Rounding moves the timer once a minute, not once a write.
	if expires := (now + limits.ClientIdle).Truncate(time.Minute) + time.Minute; expires != c.expires {
		r.clientTimers.Move(origin.Client, c.expires, expires)
		c.expires = expires
	} else if origin.Acknowledged <= c.acknowledged {
		return c.kept
	}
	c.acknowledged = max(c.acknowledged, origin.Acknowledged)
	c.kept -= r.forget(origin.Client, c.acknowledged)
	r.clients.Set(origin.Client, c)
	return c.kept
}

func (r *retries) keep(tx *txn.Tx, origin *statepb.Origin, result Result) {
	switch {
	case result.Err != nil && (result.Err.Code == api.Error_stale || result.Err.Code.Transient()):
		// Nothing was decided, so a retry must run.
	case origin.GetKey() != "":
		r.keepKeyed(keyOf(tx.Actor, origin), keyedResult{result, origin.Fingerprint, tx.Now + limits.IdempotencyKeyAge})
	case origin.GetClient() != 0:
		r.keepNumbered(origin, result)
	}
}

func (r *retries) keepKeyed(key string, result keyedResult) {
	r.keyed.Set(key, result)
	r.keyTimers.Move(key, 0, result.expires)
}

func (r *retries) keepNumbered(origin *statepb.Origin, result Result) {
	c, _ := r.clients.Get(origin.Client)
	c.kept++
	r.clients.Set(origin.Client, c)
	r.results.Set(call{origin.Client, origin.Sequence}, result)
}

// forget drops a client's results below a sequence, and returns how many there were.
func (r *retries) forget(id, below uint64) int {
	done := make([]call, 0, 32)
	for key := range r.results.From(call{client: id}) {
		if key.client != id || key.sequence >= below {
			break
		}
		done = append(done, key)
	}
	for _, key := range done {
		r.results.Delete(key)
	}
	return len(done)
}

func (r *retries) register(tx *txn.Tx) (*api.RegisterResponse, error) {
	if r.clients.Len() >= limits.Clients {
		return nil, api.Errorf(api.Error_busy, "the cluster has %d registered clients, which is the limit", limits.Clients)
	}
	r.lastClient++
	r.clients.Set(r.lastClient, client{actor: tx.Actor})
	r.touch(tx.Now, &statepb.Origin{Client: r.lastClient})
	return &api.RegisterResponse{Client: r.lastClient}, nil
}

func (r *retries) sweep(now time.Duration) {
	for id, due := r.clientTimers.Due(now); due; id, due = r.clientTimers.Due(now) {
		c, _ := r.clients.Get(id)
		r.clientTimers.Move(id, c.expires, 0)
		r.clients.Delete(id)
		r.forget(id, ^uint64(0))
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
		for key, result := range r.results.All() {
			yield(encode(result, &statepb.Origin{Client: key.client, Sequence: key.sequence}, 0))
		}
		for key, result := range r.keyed.All() {
			yield(encode(result.Result, &statepb.Origin{Key: key, Fingerprint: result.fingerprint}, result.expires))
		}
	})
}

func (r *retries) Load(in *table.Reader) {
	for c := range table.ReadList[statepb.Client](in) {
		r.clients.Set(c.Id, client{actor: c.Actor, acknowledged: c.Acknowledged, expires: time.Duration(c.Expires)})
		r.clientTimers.Move(c.Id, 0, time.Duration(c.Expires))
	}
	for kept := range table.ReadList[statepb.KeptResult](in) {
		result := Result{Err: kept.Error}
		if result.Err == nil {
			result.Value = Encoded(kept.Value)
		}
		if key := kept.Origin.GetKey(); key != "" {
			r.keepKeyed(key, keyedResult{result, kept.Origin.Fingerprint, time.Duration(kept.Expires)})
		} else {
			r.keepNumbered(kept.Origin, result)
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
