package config

import (
	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// RevertOrphans reverts the unconfirmed commits whose NETCONF session has ended. It comes before
// Changed, so that whoever gets that session's lock builds on the tree that stays.
func (s *State) RevertOrphans(tx *txn.Tx) {
	for _, session := range s.locks.TakeLogouts() {
		if st := s.Store(session.Netconf.Store); st.Revert.GetSession() == session.Id && st.Revert.Persist == "" {
			s.lapse(tx, st.Name, "not confirmed before its session ended")
		}
	}
}

// Holder returns the claim that holds a store's lock, or nil.
func (s *State) Holder(store string) *statepb.Claim { return s.locks.Holder(lockOf(store)) }

// LockOfClaim returns the request for a store's lock that a claim is or was, or nil.
func (s *State) LockOfClaim(claim uint64) *api.StoreLock {
	if t, ok := s.tickets.Get(claim - limits.ClaimID); ok {
		return t.Lock
	}
	return nil
}
