package lock

import (
	"slices"
	"strconv"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// Open starts a session for the command's actor. With a zero ttl it belongs to the cluster, as a
// run's does: no client can use it, and it lasts until Close.
func (s *State) Open(tx *txn.Tx, name string, ttl time.Duration) *statepb.Session {
	s.lastSession++
	session := &statepb.Session{Id: s.lastSession, Actor: tx.Actor, Name: name, Ttl: int64(ttl)}
	if ttl > 0 {
		session.Deadline = int64(tx.Now + ttl)
	}
	s.putSession(nil, session)
	emitSession(tx, session, "opened")
	return session
}

// Owned returns a session that the given actor opened and may still use.
func (s *State) Owned(actor string, id uint64) (*statepb.Session, error) {
	session, ok := s.sessions.Get(id)
	if !ok {
		return nil, api.Errorf(api.Error_session_expired, "session %d has expired or was closed, and its locks with it; open a new one", id)
	}
	if session.Actor != actor || session.Ttl == 0 {
		return nil, api.Errorf(api.Error_denied, "session %d belongs to %s", id, ownerOf(session))
	}
	return session, nil
}

// Close ends a session and its claims, and grants what that frees.
func (s *State) Close(tx *txn.Tx, id uint64) {
	if session, ok := s.sessions.Get(id); ok {
		s.grantAll(tx, s.endSession(tx, session, "closed", nil))
	}
}

// NextDeadline returns when Expire next has work, and whether it ever will.
func (s *State) NextDeadline() (time.Duration, bool) { return s.timers.Next() }

// Expire ends every lease, wait and hold that has run out. It grants only afterwards, so that no
// lock goes to a waiter whose own time is up.
func (s *State) Expire(tx *txn.Tx) {
	var freed []ID
	for key, due := s.timers.Due(tx.Now); due; key, due = s.timers.Due(tx.Now) {
		if key.Claim == 0 {
			session, _ := s.sessions.Get(key.Session)
			cause := &api.Error{Code: api.Error_session_expired, Message: "its session expired"}
			emitNetconf(tx, session, statepb.EndNetconf_dropped.String(), 0)
			freed = append(freed, s.endSession(tx, session, "expired", cause)...)
			continue
		}
		claim, _ := s.claims.Get(key)
		s.expireClaim(tx, claim)
		freed = append(freed, IDOf(claim))
	}
	s.grantAll(tx, freed)
}

func (s *State) open(tx *txn.Tx, request *api.OpenSessionRequest) (*api.Session, error) {
	if s.sessions.Len() >= limits.Sessions {
		return nil, api.Errorf(api.Error_too_large, "the cluster has %d open sessions, which is the limit", limits.Sessions)
	}
	return s.DescribeSession(s.Open(tx, request.Name, request.Ttl.AsDuration()), tx.Now), nil
}

func (s *State) renew(tx *txn.Tx, id uint64) (*api.Session, error) {
	old, err := s.Owned(tx.Actor, id)
	if err != nil {
		return nil, err
	}
	session := old.CloneVT()
	session.Deadline = int64(tx.Now) + session.Ttl
	s.putSession(old, session)
	return s.DescribeSession(session, tx.Now), nil
}

func (s *State) close(tx *txn.Tx, id uint64) (*api.Session, error) {
	session, err := s.Owned(tx.Actor, id)
	if err != nil {
		return nil, err
	}
	last := s.DescribeSession(session, tx.Now)
	emitNetconf(tx, session, statepb.EndNetconf_other.String(), 0)
	s.Close(tx, id)
	return last, nil
}

// endSession returns the locks that may now have room.
func (s *State) endSession(tx *txn.Tx, session *statepb.Session, kind string, cause *api.Error) (freed []ID) {
	for _, claim := range slices.Collect(s.ClaimsOf(session.Id)) {
		s.remove(tx, claim, cause)
		freed = append(freed, IDOf(claim))
	}
	s.putSession(session, nil)
	emitSession(tx, session, kind)
	if session.Netconf != nil {
		s.logouts = append(s.logouts, session)
	}
	return freed
}

func emitSession(tx *txn.Tx, session *statepb.Session, kind string) {
	tx.Emit(txn.Event{
		Topic: api.Event_session, Key: strconv.FormatUint(session.Id, 10), Kind: kind,
		Detail: session.Name, Session: session.Id,
	})
}
