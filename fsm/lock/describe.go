package lock

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
)

// Brief returns what a claim's own session needs to know of it.
func Brief(claim *statepb.Claim) *api.Claim {
	return &api.Claim{Session: claim.Session, Id: claim.Id, State: claim.State, Token: claim.Token, Cause: claim.Cause}
}

// Describe returns a claim as people see it.
func (s *State) Describe(claim *statepb.Claim, now time.Duration) *api.Claim {
	described := Brief(claim)
	described.Lock, described.Owner = claim.Name, s.Owner(claim)
	described.Priority, described.Value = claim.Priority, claim.Value
	described.Since = timestamppb.New(time.Unix(0, claim.WallSince))
	if left, ok := s.timeLeft(claim, now); ok {
		described.TimeLeft = durationpb.New(left)
	}
	return described
}

// DescribeSession returns a session with the claims that it has lost.
func (s *State) DescribeSession(session *statepb.Session, now time.Duration) *api.Session {
	described := &api.Session{Id: session.Id, Ttl: durationpb.New(time.Duration(session.Ttl)), Revision: session.LostRevision}
	if session.LostRevision == 0 {
		return described
	}
	for claim := range s.ClaimsOf(session.Id) {
		if claim.Cause != nil && claim.Cause.Code != api.Error_cancelled {
			described.Lost = append(described.Lost, s.Describe(claim, now))
		}
	}
	return described
}

// DescribeLock returns a lock's holders and waiters.
func (s *State) DescribeLock(id ID, now time.Duration) *api.Lock {
	described := &api.Lock{Name: id.Name, Limit: 1}
	for claim := range s.Queue(id) {
		described.Limit = claim.Limit
		if claim.State == api.Claim_waiting {
			described.Waiters = append(described.Waiters, s.Describe(claim, now))
		} else {
			described.Holders = append(described.Holders, s.Describe(claim, now))
		}
	}
	return described
}

// DescribeLocks returns the named locks that are in use and start with prefix.
func (s *State) DescribeLocks(prefix string, now time.Duration) (locks []*api.Lock) {
	for at := range s.queues.From(place{lock: ID{Name: prefix}}) {
		if at.lock.Space != statepb.Claim_named || !strings.HasPrefix(at.lock.Name, prefix) {
			break
		}
		if len(locks) == 0 || locks[len(locks)-1].Name != at.lock.Name {
			locks = append(locks, s.DescribeLock(at.lock, now))
		}
	}
	return locks
}

// Owner names who is behind a claim.
func (s *State) Owner(claim *statepb.Claim) string {
	session, _ := s.sessions.Get(claim.Session)
	return ownerOf(session)
}

// HeldError is the refusal of a lock, which names its holder.
func (s *State) HeldError(holder *statepb.Claim) error {
	if holder.Priority != nil {
		return api.Errorf(api.Error_held, "%s is held by %s at priority %d", title(holder), s.Owner(holder), *holder.Priority)
	}
	return api.Errorf(api.Error_held, "%s is held by %s", title(holder), s.Owner(holder))
}

func ownerOf(session *statepb.Session) string {
	if session.GetName() == "" {
		return fmt.Sprintf("%s (session %d)", session.GetActor(), session.GetId())
	}
	return fmt.Sprintf("%s (%s)", session.GetActor(), session.GetName())
}

func title(claim *statepb.Claim) string {
	if claim.Space == statepb.Claim_named {
		return fmt.Sprintf("lock %q", claim.Name)
	}
	return fmt.Sprintf("the lock on %s %q", claim.Space, claim.Name)
}

// timeLeft returns how long a claim lasts if nothing renews it, and false if it has no end.
func (s *State) timeLeft(claim *statepb.Claim, now time.Duration) (time.Duration, bool) {
	session, _ := s.sessions.Get(claim.Session)
	deadline := session.GetDeadline()
	if claim.Deadline != 0 && (deadline == 0 || claim.Deadline < deadline) {
		deadline = claim.Deadline
	}
	return max(time.Duration(deadline)-now, 0), deadline != 0
}
