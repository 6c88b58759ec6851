// Package txn is all that a part of the state machine knows of the world: the time and the author
// of the command being applied go in, and events come out.
package txn

import (
	"errors"
	"time"

	"github.com/muster-fleet/muster/api"
)

// ErrUnknownCommand marks a command written by a newer release. It stops the server.
var ErrUnknownCommand = errors.New("the log holds a command that this release does not know; upgrade this server")

// Tx is the context of one log entry.
type Tx struct {
	// Now is cluster time. Every expiry is a function of it.
	Now time.Duration
	// Wall is the leader's clock, for display.
	Wall time.Time
	// Actor is the token or node behind the present command; empty for timers and the controller.
	Actor string
	// Revision is that of the latest event.
	Revision uint64
	Events   []Event
}

// Event is one change; see api.Event. It is a plain value because every lock cycle makes two.
type Event struct {
	Topic             api.Event_Topic
	Key, Kind, Detail string
	// Session, Claim and Token are set for changes to a claim.
	Session, Claim, Token uint64

	// The rest is filled in by Emit.
	Revision uint64
	Wall     int64
	Actor    string
}

// Emit records an event under the next revision, which it returns.
func (tx *Tx) Emit(event Event) uint64 {
	tx.Revision++
	event.Revision, event.Wall, event.Actor = tx.Revision, tx.Wall.UnixNano(), tx.Actor
	tx.Events = append(tx.Events, event)
	return tx.Revision
}

// Value is the result of a command: any generated message, or nil.
type Value interface {
	MarshalVT() ([]byte, error)
}
