package check_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/history"
)

func op[T any](kind, key string, call, end history.Time, outcome history.Outcome, value T) history.Op {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return history.Op{Kind: kind, Key: key, Call: call, Return: end, Outcome: outcome, Value: data}
}

// expectInvalid wants exactly the named checks to be invalid.
func expectInvalid(t *testing.T, findings []check.Finding, want ...string) {
	t.Helper()
	var got []string
	for _, finding := range findings {
		if finding.Verdict == check.Invalid {
			got = append(got, finding.Check)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("invalid are %q, want %q; all findings: %.200v", got, want, findings)
	}
}

// acquire is a grant whose context is live at its end, or else an acquire in doubt.
func acquire(id string, token uint64, call, end history.Time) history.Op {
	if token == 0 {
		return op(check.LockAcquire, "k", call, end, history.Unknown, check.Claim{ID: id, Session: id, Limit: 1})
	}
	return op(check.LockAcquire, "k", call, end, history.OK, check.Claim{ID: id, Session: id, Limit: 1, Token: token, Live: end})
}

// release is that of the claim a.
func release(live, call history.Time, code string) history.Op {
	o := op(check.LockRelease, "k", call, call+1, history.OK, check.Claim{ID: "a", Live: live})
	if code != "" {
		o.Outcome, o.Code = history.Refused, code
	}
	return o
}

func refused(blocker string, call history.Time) history.Op {
	o := op(check.LockAcquire, "k", call, call+1, history.Refused, check.Claim{ID: "try", Limit: 1, Blocker: blocker})
	o.Code = "held"
	return o
}

func read(call history.Time, holders ...check.Claim) history.Op {
	return op(check.LockRead, "k", call, call+1, history.OK, holders)
}

func TestLock(t *testing.T) {
	const order, tokens, contexts = "linearizable", "tokens only rise", "no two live contexts"
	a := check.Claim{ID: "a", Token: 1}
	count := op(check.LockCount, "k", 1, 2, history.OK, 7)
	for name, c := range map[string]struct {
		history history.History
		invalid []string
	}{
		"a handover":                     {history.History{acquire("a", 1, 1, 2), acquire("b", 2, 3, 20), read(4, a), refused("a", 6), release(9, 10, "")}, nil},
		"a holder that died":             {history.History{acquire("a", 1, 1, 2), read(10), acquire("b", 2, 20, 21)}, nil},
		"a lease that lapsed in time":    {history.History{acquire("a", 1, 1, 2), acquire("b", 2, 3, 20), release(15, 30, "session_expired")}, nil},
		"a doubtful grant that was seen": {history.History{acquire("a", 0, 1, 2), read(10), read(20, a), read(30)}, nil},
		"a doubtful grant that refuses":  {history.History{acquire("a", 0, 1, history.Never), refused("a", 5), acquire("b", 2, 20, 21)}, nil},

		"a lease that ended early":         {history.History{acquire("a", 1, 1, 2), acquire("b", 2, 3, 20), release(25, 30, "session_expired")}, []string{order, contexts}},
		"a stale read":                     {history.History{acquire("a", 1, 1, 2), release(2, 3, ""), read(10, a)}, []string{order}},
		"a lost grant":                     {history.History{acquire("a", 1, 1, 2), read(5), release(9, 10, "")}, []string{order}},
		"a holder that came back":          {history.History{acquire("a", 0, 1, 2), read(10, a), read(20), read(30, a)}, []string{order}},
		"a refusal by nobody":              {history.History{refused("a", 1), acquire("a", 0, 5, 6)}, []string{order}},
		"a failed acquire that holds":      {history.History{op(check.LockAcquire, "k", 1, 2, history.Failed, a), read(5, a)}, []string{order}},
		"a reused token":                   {history.History{acquire("a", 1, 1, 2), release(2, 3, ""), acquire("b", 1, 5, 6)}, []string{order, tokens}},
		"a token that fell":                {history.History{acquire("a", 2, 1, 2), release(2, 3, ""), acquire("b", 1, 5, 6)}, []string{order, tokens}},
		"a lost update":                    {history.History{count, count}, []string{"fenced counter loses no update"}},
		"a release that was applied twice": {history.History{acquire("a", 1, 1, 2), release(2, 3, "not_held")}, []string{"no undeserved refusal"}},
	} {
		t.Run(name, func(t *testing.T) { expectInvalid(t, check.Lock(c.history), c.invalid...) })
	}
}
