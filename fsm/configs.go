package fsm

import (
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/txn"
)

// settleStores tells the stores what became of the claims on them. Their answers, such as a
// queued write that commits and lets go, may move the locks again.
func (s *State) settleStores(tx *txn.Tx) {
	for changes := s.Locks.TakeChanges(); len(changes) > 0; changes = s.Locks.TakeChanges() {
		for _, claim := range changes {
			if claim.Space == statepb.Claim_store {
				s.Configs.Changed(tx, claim)
			}
		}
	}
}
