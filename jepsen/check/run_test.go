package check_test

import (
	"strings"
	"testing"

	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/history"
)

// traced reads words such as a1+ (step 1 began on host a), a1. (succeeded), a1! (failed), af (the
// whole of the cleanup), a1 (a whole step), x (another run's step on a) and =succeeded (the result).
func traced(waves [][]string, script string) history.History {
	plan := check.Plan{Waves: waves, Needs: map[string][]string{"1": nil, "2": {"1"}}, Pushed: "2"}
	h := history.History{op(check.RunStart, "w", 0, 0, history.OK, plan), op(check.RunStart, "x", 0, 0, history.OK, plan)}
	trace := func(name, host, step string, whats ...string) {
		for _, what := range whats {
			h = append(h, op(check.RunTrace, name, 0, 0, history.OK, check.Event{Offset: len(h), Host: host, Step: step, What: what}))
		}
	}
	for word := range strings.FieldsSeq(script) {
		if state, ok := strings.CutPrefix(word, "="); ok {
			hosts := map[string]check.HostResult{"a": {Result: state}, "b": {Result: "succeeded"}}
			h = append(h, op(check.RunResult, "w", 0, 0, history.OK, check.Result{State: state, Hosts: hosts, Offset: len(h)}))
		} else if word == "x" {
			trace("x", "a", "1", check.Began)
		} else {
			whats := map[string][]string{"+": {check.Began}, ".": {check.Succeeded}, "!": {check.Failed}, "": {check.Began, check.Succeeded}}
			trace("w", word[:1], strings.Replace(word[1:2], "f", check.Finally, 1), whats[word[2:]]...)
		}
	}
	return h
}

func TestRun(t *testing.T) {
	const barrier, success = "no barrier is crossed early", "success means finished"
	together, apart := [][]string{{"a", "b"}}, [][]string{{"a"}, {"b"}}
	for name, c := range map[string]struct {
		history history.History
		invalid []string
	}{
		"lockstep": {traced(together, "a1+ b1 a1. b2 a2 af bf =succeeded x"), nil},
		"waves":    {traced(apart, "a1 a2 af x b1 b2 bf =succeeded"), nil},
		"a retry":  {traced(together, "a1+ a1! b1 a1 b2 a2 af bf =succeeded"), nil},

		"a step twice":           {traced(together, "a1 b1 a1"), []string{"no step runs twice"}},
		"a rerun of a lost step": {traced(together, "a1+ a1+"), []string{"no step runs twice"}},
		"an early step":          {traced(together, "a1+ b1 b2+ a1."), []string{barrier}},
		"an early wave":          {traced(apart, "a1 a2 b1+ af"), []string{barrier}},
		"an early success":       {traced(together, "a1 b1 a2+ b2 af bf =succeeded a2."), []string{success}},
		"a failure from nowhere": {traced(together, "a1 b1 b2 af bf =failed"), []string{"every failure has a cause"}},
		"no cleanup":             {traced(together, "a1 b1 b2 bf =skipped"), []string{"finally runs"}},
		"a damaged file":         {traced(together, "a1 b1 a2+ a2!"), []string{"pushed files are whole"}},
		"two runs on a host":     {traced(together, "a1 b1 x a2"), []string{"one run at a time on a host"}},
	} {
		t.Run(name, func(t *testing.T) { expectInvalid(t, check.Run(c.history), c.invalid...) })
	}
}
