package check

import (
	"cmp"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/jepsen/history"
)

// The operations of the lock workload.
const (
	// LockAcquire and LockRelease have a Claim.
	LockAcquire = "acquire"
	LockRelease = "release"
	// LockRead has the Claims that hold the lock, with only their ID and Token.
	LockRead = "read"
	// LockForce revokes the holders.
	LockForce = "force"
	// LockCount has the number that a holder wrote to the fenced counter.
	LockCount = "count"
)

// Claim is one request for a lock, as far as its client knows it.
type Claim struct {
	ID      string `json:"id"`
	Session string `json:"session,omitempty"`
	Limit   int    `json:"limit,omitempty"`
	// Revocable is set if the lock may be taken from a session that lives on.
	Revocable bool   `json:"revocable,omitempty"`
	Token     uint64 `json:"token,omitempty"`
	// Live is a time after the grant at which the lock's context had not ended, or zero.
	Live history.Time `json:"live,omitempty"`
	// Blocker is the session that a refusal named.
	Blocker string `json:"blocker,omitempty"`
}

// attempt is all that a history says of one claim.
type attempt struct {
	Claim
	acquire, release history.Op
	// firstLive is Live as the grant had it.
	firstLive history.Time
	// known is when somebody first knew of the grant, or Never.
	known history.Time
}

// Lock judges the lock workload.
func Lock(h history.History) []Finding {
	attempts := attemptsOf(h)
	return []Finding{
		Linearizable(lockModel, lockOperations(h, attempts)),
		tokensRise(attempts),
		contextsExclude(attempts),
		counterKeepsUpdates(h),
		Refusals(h, deservedByLock),
	}
}

// attemptsOf returns the claims in the order of their requests. One whose outcome its client never
// learned counts as granted if a read saw it hold the lock.
func attemptsOf(h history.History) (attempts []*attempt) {
	byID := map[string]*attempt{}
	for _, op := range h.Where(func(op history.Op) bool { return op.Kind == LockAcquire }) {
		a := &attempt{Claim: history.Value[Claim](op), acquire: op, known: history.Never}
		if op.Outcome == history.OK {
			a.firstLive, a.known = a.Live, op.Return
		}
		attempts, byID[a.ID] = append(attempts, a), a
	}
	for _, op := range h {
		if op.Kind == LockRelease {
			claim := history.Value[Claim](op)
			byID[claim.ID].release, byID[claim.ID].Live = op, claim.Live
		} else if op.Kind == LockRead && op.Outcome == history.OK {
			for _, seen := range history.Value[[]Claim](op) {
				if a := byID[seen.ID]; a != nil && (a.acquire.Outcome == history.OK || a.acquire.Outcome == history.Unknown) {
					a.Token, a.known = cmp.Or(a.Token, seen.Token), max(a.acquire.Call, min(a.known, op.Return))
				}
			}
		}
	}
	return attempts
}

func (a *attempt) granted() bool { return a.known != history.Never }

// tokensRise looks across locks: a token is above all that were known before it was asked for.
func tokensRise(attempts []*attempt) Finding {
	grants := slices.DeleteFunc(slices.Clone(attempts), func(a *attempt) bool { return !a.granted() })
	slices.SortFunc(grants, func(a, b *attempt) int { return cmp.Compare(a.Token, b.Token) })
	var violations Violations
	var latest *attempt // of those with lower tokens, the last to be asked for
	for i, a := range grants {
		switch {
		case i > 0 && grants[i-1].Token == a.Token:
			violations.Add("%v and %v both got token %d", grants[i-1].acquire, a.acquire, a.Token)
		case latest != nil && latest.acquire.Call > a.known:
			violations.Add("%v got token %d after %v had got %d", latest.acquire, latest.Token, a.acquire, a.Token)
		}
		if latest == nil || a.acquire.Call > latest.acquire.Call {
			latest = a
		}
	}
	return violations.Finding("tokens only rise", "%d grants", len(grants))
}

// contextsExclude compares the spans in which holders saw their contexts live.
func contextsExclude(attempts []*attempt) Finding {
	holds := slices.DeleteFunc(slices.Clone(attempts), func(a *attempt) bool { return a.firstLive == 0 })
	slices.SortFunc(holds, func(a, b *attempt) int { return cmp.Compare(a.firstLive, b.firstLive) })
	var violations Violations
	live := map[string][]*attempt{}
	for _, a := range holds {
		others := slices.DeleteFunc(live[a.acquire.Key], func(other *attempt) bool { return other.Live < a.firstLive })
		if len(others) >= a.Limit {
			violations.Add("%v was granted while the context of %v lived for %v more", a.acquire, others[0].acquire, others[0].Live-a.firstLive)
		}
		live[a.acquire.Key] = append(others, a)
	}
	return violations.Finding("no two live contexts", "%d holds", len(holds))
}

// counterKeepsUpdates finds two holders that raised a counter to the same number.
func counterKeepsUpdates(h history.History) Finding {
	type write struct {
		key    string
		number int
	}
	var violations Violations
	first := map[write]history.Op{}
	for _, op := range h.Done(LockCount) {
		w := write{op.Key, history.Value[int](op)}
		if earlier, ok := first[w]; ok {
			violations.Add("%v and %v both wrote %d", earlier, op, w.number)
		}
		first[w] = op
	}
	fenced := h.Where(func(op history.Op) bool { return op.Kind == LockCount && op.Outcome == history.Refused })
	return violations.Finding("fenced counter loses no update", "%d updates, and %d fenced off", len(first), len(fenced))
}

func deservedByLock(op history.Op) bool {
	switch op.Kind {
	case LockAcquire:
		return Codes(api.Error_held)(op)
	case LockRelease:
		revoked := Codes(api.Error_preempted, api.Error_hold_timeout, api.Error_force_released, api.Error_not_held)
		return Codes(api.Error_session_expired)(op) || (history.Value[Claim](op).Revocable && revoked(op))
	case LockForce:
		return Codes(api.Error_not_found)(op)
	default:
		return op.Kind == LockCount
	}
}
