// Package lock is the one lock mechanism: sessions, and their claims on named locks, datastores
// and hosts. A lock has no record of its own; it is the queue of claims that name it.
package lock

import (
	"iter"
	"math"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/table"
)

// ID names a lock.
type ID struct {
	Space statepb.Claim_Space
	Name  string
}

// Key names a claim.
type Key struct {
	Session, Claim uint64
}

// IDOf returns the lock that a claim is on.
func IDOf(claim *statepb.Claim) ID { return ID{claim.Space, claim.Name} }

// KeyOf returns the name of a claim.
func KeyOf(claim *statepb.Claim) Key { return Key{claim.Session, claim.Id} }

func (k Key) less(other Key) bool {
	if k.Session != other.Session {
		return k.Session < other.Session
	}
	return k.Claim < other.Claim
}

// place orders a lock's claims: holders, then waiters by falling priority, then by arrival.
type place struct {
	lock        ID
	rank, order uint64
}

func placeOf(claim *statepb.Claim) place {
	at := place{lock: IDOf(claim), order: claim.Order}
	if claim.State == api.Claim_waiting {
		at.rank = 1 + math.MaxUint32 - uint64(claim.GetPriority())
	}
	return at
}

func (p place) less(other place) bool {
	switch {
	case p.lock.Space != other.lock.Space:
		return p.lock.Space < other.lock.Space
	case p.lock.Name != other.lock.Name:
		return p.lock.Name < other.lock.Name
	case p.rank != other.rank:
		return p.rank < other.rank
	default:
		return p.order < other.order
	}
}

// State holds every session and claim. The records that it returns must not be changed.
type State struct {
	lastSession, lastOrder, lastToken uint64

	sessions table.Table[uint64, *statepb.Session]
	claims   table.Table[Key, *statepb.Claim]
	queues   table.Table[place, *statepb.Claim] // every claim that has not ended
	timers   table.Timers[Key]                  // claim zero stands for the session itself

	changes []*statepb.Claim
	logouts []*statepb.Session
}

// New returns a state with no sessions.
func New() *State {
	return &State{
		sessions: table.New[uint64, *statepb.Session](),
		claims:   table.NewFunc[Key, *statepb.Claim](Key.less),
		queues:   table.NewFunc[place, *statepb.Claim](place.less),
		timers:   table.NewTimers(Key.less),
	}
}

// Clone returns an independent state in constant time.
func (s *State) Clone() *State {
	return &State{
		lastSession: s.lastSession, lastOrder: s.lastOrder, lastToken: s.lastToken,
		sessions: s.sessions.Clone(), claims: s.claims.Clone(), queues: s.queues.Clone(), timers: s.timers.Clone(),
	}
}

// Save writes the state to a snapshot.
func (s *State) Save(w *table.Writer) {
	w.Write(&statepb.LockCounters{LastSession: s.lastSession, LastOrder: s.lastOrder, LastToken: s.lastToken})
	table.WriteList(w, s.sessions.Values())
	table.WriteList(w, s.claims.Values())
}

// Load fills a new state from what Save wrote.
func (s *State) Load(r *table.Reader) {
	var counters statepb.LockCounters
	r.Read(&counters)
	s.lastSession, s.lastOrder, s.lastToken = counters.LastSession, counters.LastOrder, counters.LastToken
	for session := range table.ReadList[statepb.Session](r) {
		s.putSession(nil, session)
	}
	for claim := range table.ReadList[statepb.Claim](r) {
		s.putClaim(nil, claim)
	}
}

// Session returns an open session.
func (s *State) Session(id uint64) (*statepb.Session, bool) { return s.sessions.Get(id) }

// Claim returns a claim in any state.
func (s *State) Claim(key Key) (*statepb.Claim, bool) { return s.claims.Get(key) }

// ClaimsOf ranges over a session's claims.
func (s *State) ClaimsOf(session uint64) iter.Seq[*statepb.Claim] {
	return func(yield func(*statepb.Claim) bool) {
		for key, claim := range s.claims.From(Key{Session: session}) {
			if key.Session != session || !yield(claim) {
				return
			}
		}
	}
}

// Queue ranges over a lock's holders, revoked ones included, and then its waiters in the order
// in which they will be granted.
func (s *State) Queue(id ID) iter.Seq[*statepb.Claim] {
	return func(yield func(*statepb.Claim) bool) {
		for at, claim := range s.queues.From(place{lock: id}) {
			if at.lock != id || !yield(claim) {
				return
			}
		}
	}
}

// Holder returns the first holder of a lock, or nil if it is free.
func (s *State) Holder(id ID) *statepb.Claim {
	holders, _ := s.front(id)
	if len(holders) == 0 {
		return nil
	}
	return holders[0]
}

// TakeChanges returns, and forgets, the claims on stores and hosts that were granted, revoked or
// ended since the last call, each as that change left it. Their owners act on them.
func (s *State) TakeChanges() []*statepb.Claim {
	changes := s.changes
	s.changes = nil
	return changes
}

// front returns a lock's holders and its next waiter, if any.
func (s *State) front(id ID) (holders []*statepb.Claim, next *statepb.Claim) {
	for claim := range s.Queue(id) {
		if claim.State == api.Claim_waiting {
			return holders, claim
		}
		holders = append(holders, claim)
	}
	return holders, nil
}

// putSession replaces old with session; either may be nil.
func (s *State) putSession(old, session *statepb.Session) {
	id := max(old.GetId(), session.GetId())
	s.timers.Move(Key{Session: id}, time.Duration(old.GetDeadline()), time.Duration(session.GetDeadline()))
	if session == nil {
		s.sessions.Delete(id)
	} else {
		s.sessions.Set(id, session)
	}
}

// putClaim replaces old with claim; either may be nil.
func (s *State) putClaim(old, claim *statepb.Claim) {
	if old != nil {
		s.queues.Delete(placeOf(old))
		s.timers.Move(KeyOf(old), time.Duration(old.Deadline), 0)
	}
	if claim == nil {
		s.claims.Delete(KeyOf(old))
		return
	}
	s.claims.Set(KeyOf(claim), claim)
	s.timers.Move(KeyOf(claim), 0, time.Duration(claim.Deadline))
	if claim.State != api.Claim_ended {
		s.queues.Set(placeOf(claim), claim)
	}
}
