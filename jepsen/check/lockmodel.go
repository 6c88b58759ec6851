package check

import (
	"fmt"
	"slices"

	"github.com/anishathalye/porcupine"

	"github.com/muster-fleet/muster/jepsen/history"
)

// The model of one lock knows grants, ends, refusals and reads. Doubt is resolved before the search:
//
//   - An acquire with an unknown outcome was granted if a read saw it. Otherwise it is left out, and
//     so are the refusals that it could explain.
//   - A claim that was not cleanly released ends at any time after its holder last saw its context
//     live, or never. So the model knows nothing of leases, yet finds one that ended early.

type lockState struct {
	holders []Claim // by token
	token   uint64
}

// lockStep is the input of an operation. It returns the next state, and whether it is legal.
type lockStep interface {
	fmt.Stringer
	apply(lockState) (lockState, bool)
}

type (
	grant   Claim
	end     Claim
	refusal Claim
	reading []Claim
)

func (g grant) apply(s lockState) (lockState, bool) {
	return lockState{append(slices.Clip(s.holders), Claim(g)), g.Token}, len(s.holders) < g.Limit && g.Token > s.token
}

func (e end) apply(s lockState) (lockState, bool) {
	rest := slices.DeleteFunc(slices.Clone(s.holders), func(c Claim) bool { return c.ID == e.ID })
	return lockState{rest, s.token}, len(rest) < len(s.holders)
}

// Only the named holder is checked: the others of a semaphore may have been left out.
func (r refusal) apply(s lockState) (lockState, bool) {
	return s, slices.ContainsFunc(s.holders, func(c Claim) bool { return c.Session == r.Blocker })
}

func (r reading) apply(s lockState) (lockState, bool) { return s, sameClaims(r, s.holders) }

func (g grant) String() string   { return fmt.Sprintf("grant %s, token %d", g.ID, g.Token) }
func (e end) String() string     { return fmt.Sprintf("end token %d", e.Token) }
func (r refusal) String() string { return "held by " + r.Blocker }
func (r reading) String() string {
	tokens := make([]uint64, len(r))
	for i, claim := range r {
		tokens[i] = claim.Token
	}
	return fmt.Sprint("holders ", tokens)
}

func sameClaims(a, b []Claim) bool {
	return slices.EqualFunc(a, b, func(a, b Claim) bool { return a.ID == b.ID && a.Token == b.Token })
}

var lockModel = porcupine.Model{
	Init: func() any { return lockState{} },
	Step: func(state, input, _ any) (bool, any) {
		next, legal := input.(lockStep).apply(state.(lockState))
		return legal, next
	},
	Equal: func(a, b any) bool {
		return a.(lockState).token == b.(lockState).token && sameClaims(a.(lockState).holders, b.(lockState).holders)
	},
	DescribeOperation: func(input, _ any) string { return input.(lockStep).String() },
	DescribeState:     func(state any) string { return reading(state.(lockState).holders).String() },
}

func lockOperations(h history.History, attempts []*attempt) map[string][]porcupine.Operation {
	byKey, lanes := map[string][]porcupine.Operation{}, map[string]int{}
	add := func(op history.Op, step lockStep, from, to history.Time) {
		if _, ok := lanes[op.Worker]; !ok {
			lanes[op.Worker] = len(lanes)
		}
		byKey[op.Key] = append(byKey[op.Key], porcupine.Operation{ClientId: lanes[op.Worker], Input: step, Call: int64(from), Return: int64(to)})
	}
	type place struct{ key, session string }
	unseen := map[place]history.Time{} // when the first claim that was left out was asked for
	for _, a := range slices.Backward(attempts) {
		if a.acquire.Outcome == history.Unknown && !a.granted() {
			unseen[place{a.acquire.Key, a.Session}] = a.acquire.Call
		}
	}
	for _, a := range attempts {
		switch {
		case a.granted() && a.release.Outcome == history.OK:
			add(a.acquire, grant(a.Claim), a.acquire.Call, a.known)
			add(a.acquire, end(a.Claim), a.release.Call, a.release.Return)
		case a.granted():
			add(a.acquire, grant(a.Claim), a.acquire.Call, a.known)
			add(a.acquire, end(a.Claim), max(a.acquire.Call, a.Live), history.Never)
		case a.Blocker != "":
			if since, doubtful := unseen[place{a.acquire.Key, a.Blocker}]; !doubtful || since > a.acquire.Return {
				add(a.acquire, refusal(a.Claim), a.acquire.Call, a.acquire.Return)
			}
		}
	}
	for _, op := range h.Done(LockRead) {
		add(op, history.Value[reading](op), op.Call, op.Return)
	}
	return byKey
}
