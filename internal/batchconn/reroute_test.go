package batchconn

import (
	"testing"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/wire"
)

// A server reads a frame's cancels after its calls.
func TestAWaitThatReturnsToAStreamIsNotCancelledThere(t *testing.T) {
	first, second := &stream{calls: wire.NewOutbox[*api.Call]()}, &stream{calls: wire.NewOutbox[*api.Call]()}
	c, waiting := &Conn{}, &call{message: &api.Call{Sequence: 7}, rule: &api.Rule{Waits: true}}
	for _, c.route = range []*stream{first, second, first} {
		c.dispatch(waiting)
	}
	if len(first.cancels) != 0 || len(second.cancels) != 1 {
		t.Errorf("the route cancels %v, and the other stream %v", first.cancels, second.cancels)
	}
}
