package check_test

import (
	"testing"

	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/history"
)

func hostRead(call history.Time, transitions ...check.Transition) history.Op {
	return op(check.HostRead, "h", call, call+1, history.OK, check.Host{Status: transitions[len(transitions)-1].To, History: transitions})
}

func TestHosts(t *testing.T) {
	const table, grow = "transitions are in the table", "histories only grow"
	var flaps []check.Transition
	for wall := range int64(2 * limits.HostHistory) {
		flaps = append(flaps, check.Transition{From: "Up", Event: "PingTimeout", To: "Alert", Wall: wall}, check.Transition{From: "Alert", Event: "Ping", To: "Up", Wall: wall})
	}
	window := func(call history.Time, first int) history.Op {
		return hostRead(call, flaps[first:first+limits.HostHistory]...)
	}
	down, spared := check.Transition{From: "Alert", Event: "HostDown", To: "Down"}, op(check.HostSpared, "h", 5, 6, history.OK, "")
	for name, c := range map[string]struct {
		history history.History
		invalid []string
	}{
		"a window that moves on":   {history.History{hostRead(1, flaps[:2]...), window(3, 1), window(5, 4), window(7, 80)}, nil},
		"reads at the same time":   {history.History{hostRead(1, flaps[:2]...), hostRead(1, flaps[0])}, nil},
		"Down after the last note": {history.History{spared, hostRead(9, flaps[0], down)}, nil},

		"a window that moves back": {history.History{window(1, 4), window(3, 2)}, []string{grow}},
		"a lost transition":        {history.History{hostRead(1, flaps[:2]...), hostRead(3, flaps[0])}, []string{grow}},
		"a row that is not there":  {history.History{hostRead(1, check.Transition{From: "Down", Event: "Ping", To: "Up"})}, []string{table}},
		"a gap":                    {history.History{hostRead(1, flaps[1], down)}, []string{table}},
		"a false Down":             {history.History{hostRead(1, flaps[0], down), spared}, []string{"no healthy host goes Down"}},
	} {
		t.Run(name, func(t *testing.T) { expectInvalid(t, check.Hosts(c.history), c.invalid...) })
	}
}
