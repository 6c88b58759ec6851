package config

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/fsm/lock"
)

// Describe returns a store as people see it.
func (s *State) Describe(st *Store, now time.Duration) *api.Store {
	claims := s.locks.DescribeLock(lockOf(st.Name), now)
	described := &api.Store{Name: st.Name, Revision: st.Running.Number, Bytes: uint64(st.Running.Tree.Size()), Waiters: claims.Waiters}
	if st.Exists() {
		described.Commit = st.Running.Describe()
	}
	if len(claims.Holders) > 0 {
		described.Holder = claims.Holders[0]
	}
	if revert := st.Revert; revert != nil {
		described.Unconfirmed = &api.Store_Unconfirmed{
			RevertsTo: revert.To, Author: revert.Author, TimeLeft: durationpb.New(max(time.Duration(revert.Deadline)-now, 0)),
		}
	}
	return described
}

// Describe returns a revision as history lists it.
func (r *Revision) Describe() *api.ConfigRevision {
	return &api.ConfigRevision{Revision: r.Number, Time: timestamppb.New(time.Unix(0, r.Wall)), Author: r.Author, Reason: r.Reason}
}

// Lock returns one of the actor's requests for a store's lock, and the claim that it is or was.
func (s *State) Lock(actor, store string, id uint64) (*api.StoreLock, lock.Key, error) {
	t, err := s.ticket(actor, store, id)
	if err != nil {
		return nil, lock.Key{}, err
	}
	return t.Lock, t.key(), nil
}

func (s *State) ticket(actor, store string, id uint64) (*ticket, error) {
	t, ok := s.tickets.Get(id)
	if !ok || t.Store != store {
		return nil, api.Errorf(api.Error_not_found, "store %s has no lock %d, or it ended too long ago to say how", store, id)
	}
	if t.Actor != actor {
		return nil, api.Errorf(api.Error_denied, "lock %d on store %s belongs to %s", id, store, t.Actor)
	}
	return t, nil
}
