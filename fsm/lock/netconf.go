package lock

import (
	"fmt"
	"iter"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// NetconfStarted is the kind of the event of a login. That of its end is an EndNetconf_Reason.
const NetconfStarted = "started"

// NetconfDetail is the form of those events' Detail: the user, the source host, and the session
// that killed this one, or zero.
const NetconfDetail = "%s %s %d"

// NetconfKey returns the key of the events of a store's NETCONF sessions.
func NetconfKey(store string) string { return "netconf:" + store }

// NetconfSessions ranges over the NETCONF sessions on a store.
func (s *State) NetconfSessions(store string) iter.Seq[*statepb.Session] {
	return func(yield func(*statepb.Session) bool) {
		for session := range s.sessions.Values() {
			if session.Netconf.GetStore() == store && !yield(session) {
				return
			}
		}
	}
}

// TakeLogouts returns, and forgets, the NETCONF sessions that have ended since the last call.
func (s *State) TakeLogouts() []*statepb.Session {
	logouts := s.logouts
	s.logouts = nil
	return logouts
}

// openNetconf is a server's command, in the name of a user that it has authenticated.
func (s *State) openNetconf(tx *txn.Tx, login *statepb.OpenNetconf) (*api.Session, error) {
	tx.Actor = login.User
	opened, err := s.open(tx, &api.OpenSessionRequest{
		Name: fmt.Sprintf("NETCONF session %d from %s", s.lastSession+1, login.SourceHost), Ttl: durationpb.New(limits.NetconfLease),
	})
	if err != nil {
		return nil, err
	}
	plain, _ := s.sessions.Get(opened.Id)
	session := plain.CloneVT()
	session.Netconf, session.WallLogin = login, tx.Wall.UnixNano()
	s.putSession(plain, session)
	emitNetconf(tx, session, NetconfStarted, 0)
	return opened, nil
}

func (s *State) endNetconf(tx *txn.Tx, request *statepb.EndNetconf) (*api.Session, error) {
	session, _ := s.sessions.Get(request.Session)
	if session.GetNetconf() == nil {
		return nil, api.Errorf(api.Error_session_expired, "there is no NETCONF session %d", request.Session)
	}
	emitNetconf(tx, session, request.Reason.String(), request.KilledBy)
	s.Close(tx, session.Id)
	return &api.Session{Id: session.Id}, nil
}

// emitNetconf does nothing for a session of another kind.
func emitNetconf(tx *txn.Tx, session *statepb.Session, kind string, killedBy uint64) {
	if login := session.Netconf; login != nil {
		tx.Emit(txn.Event{
			Topic: api.Event_session, Key: NetconfKey(login.Store), Kind: kind, Session: session.Id,
			Detail: fmt.Sprintf(NetconfDetail, login.User, login.SourceHost, killedBy),
		})
	}
}
