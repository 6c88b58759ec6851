package check_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/history"
)

func TestDispatches(t *testing.T) {
	const keep, delivered = "live codes keep their worker", "posts are delivered as reported"
	note := func(kind, key string, second history.Time, value any) history.Op {
		return op(kind, key, second*time.Second, second*time.Second+1, history.OK, value)
	}
	request := func(second history.Time, outcome history.Outcome, worker uint32, inherited bool, served int) history.History {
		id := fmt.Sprint(second)
		h := history.History{note(check.Dispatched, "code", second, check.Dispatch{ID: id, Dispatcher: "d", Worker: worker, Inherited: inherited})}
		for h[0].Outcome = outcome; served > 0; served-- {
			h = append(h, note(check.Served, id, second, ""))
		}
		return h
	}
	moves := func(second history.Time, inherited bool, notes ...history.Op) history.History {
		return append(append(request(20, history.OK, 1, false, 1), request(second, history.OK, 2, inherited, 1)...), notes...)
	}
	for name, c := range map[string]struct {
		history history.History
		invalid []string
	}{
		"a failover":        {moves(21, true, note(check.WorkerKilled, "", 20, 1)), nil},
		"an idle code":      {moves(30, false), nil},
		"with no lease":     {moves(21, false, note(check.LeaseLost, "d", 10, "")), nil},
		"served in doubt":   {request(1, history.Unknown, 0, false, 1), nil},
		"a move":            {moves(21, true, note(check.WorkerKilled, "", 20, 3), note(check.WorkerKilled, "", 1, 1)), []string{keep}},
		"a silent failover": {moves(21, false, note(check.WorkerKilled, "", 20, 1)), []string{keep}},
		"with a new lease":  {moves(21, false, note(check.LeaseLost, "d", 10, ""), note(check.LeaseHeld, "d", 11, "")), []string{keep}},
		"a replay":          {request(1, history.OK, 1, false, 2), []string{delivered}},
		"a false never":     {request(1, history.Failed, 0, false, 1), []string{delivered}},
	} {
		t.Run(name, func(t *testing.T) { expectInvalid(t, check.Dispatches(c.history, 2*time.Second), c.invalid...) })
	}
}
