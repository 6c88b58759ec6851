// Package fsm is the replicated state. It is pure: the same commands and stamps give the same
// state, results and events on every server. This package joins the effects of its subpackages.
package fsm

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/access"
	"github.com/muster-fleet/muster/fsm/alert"
	"github.com/muster-fleet/muster/fsm/config"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/fsm/lock"
	"github.com/muster-fleet/muster/fsm/pool"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/fsm/template"
	"github.com/muster-fleet/muster/internal/table"
	"github.com/muster-fleet/muster/internal/txn"
)

// format is the version of the snapshot's layout.
const format = 1

// State is everything that the log has decided.
type State struct {
	Access    *access.State
	Hosts     *host.State
	Locks     *lock.State
	Configs   *config.State
	Templates *template.State
	Alerts    *alert.State
	Runs      *run.State
	Pools     *pool.State

	retries  *retries
	commands uint64
	revision uint64
}

// New returns the state before the first command.
func New() *State {
	locks := lock.New()
	return &State{
		Access:    access.New(),
		Hosts:     host.New(),
		Locks:     locks,
		Configs:   config.New(locks),
		Templates: template.New(),
		Alerts:    alert.New(),
		Runs:      run.New(),
		Pools:     pool.New(),
		retries:   newRetries(),
	}
}

// Clone returns an independent state in constant time. It must not run beside Apply.
func (s *State) Clone() *State {
	locks := s.Locks.Clone()
	return &State{
		Access:    s.Access.Clone(),
		Hosts:     s.Hosts.Clone(),
		Locks:     locks,
		Configs:   s.Configs.Clone(locks),
		Templates: s.Templates.Clone(),
		Alerts:    s.Alerts.Clone(),
		Runs:      s.Runs.Clone(),
		Pools:     s.Pools.Clone(),
		retries:   s.retries.clone(),
		commands:  s.commands,
		revision:  s.revision,
	}
}

// part is a piece of the state that a snapshot holds.
type part interface {
	Save(*table.Writer)
	Load(*table.Reader)
}

// timed is a part with timers.
type timed interface {
	// NextDeadline returns when Expire next has work, and whether it ever will.
	NextDeadline() (time.Duration, bool)
	Expire(*txn.Tx)
}

// parts is in the order of the snapshot.
func (s *State) parts() []part {
	return []part{
		s.retries,
		s.Access,
		s.Hosts,
		s.Locks,
		s.Configs,
		s.Templates,
		s.Alerts,
		s.Runs,
		s.Pools,
	}
}

// timers is in the order in which they fire.
func (s *State) timers() []timed {
	return []timed{
		s.Locks,
		s.Configs,
		runTimers{s},
		s.Pools,
	}
}

func (s *State) dispatch(tx *txn.Tx, command *statepb.Command) (txn.Value, error) {
	switch op := command.Op.(type) {
	case *statepb.Command_Register:
		return s.retries.register(tx)
	case *statepb.Command_Lock:
		return s.Locks.Apply(tx, op.Lock)
	case *statepb.Command_Access:
		return s.applyAccess(tx, op.Access)
	case *statepb.Command_Host:
		defer s.followHosts(tx, op.Host)
		return s.applyHost(tx, op.Host)
	case *statepb.Command_Pool:
		return s.Pools.Apply(tx, poolFleet{s.Hosts}, op.Pool)
	case *statepb.Command_Template:
		return s.Templates.Apply(tx, op.Template)
	case *statepb.Command_Alert:
		return nil, s.Alerts.Apply(tx, op.Alert)
	case *statepb.Command_Config:
		return s.Configs.Apply(tx, op.Config, s.settleStores)
	case *statepb.Command_Run:
		return s.Runs.Apply(tx, s.World(), op.Run)
	default:
		return nil, txn.ErrUnknownCommand
	}
}

// settle follows every command and timer, and carries effects from one part to another.
func (s *State) settle(tx *txn.Tx) {
	s.Hosts.TakeChanges()
	s.Configs.RevertOrphans(tx)
	s.settleStores(tx)
	for _, f := range s.Runs.TakeFailures() {
		s.Alerts.StepFailed(tx, f.Run, f.Workflow, f.Step, f.Host, f.Error)
	}
}

// Result is the outcome of a command. One restored from a snapshot has an Encoded value.
type Result struct {
	Value txn.Value
	Err   *api.Error
}

// Apply runs one log entry: the timers that are due at its stamp, then its commands. It fills tx
// with their events. After an error the state must not be used.
func (s *State) Apply(tx *txn.Tx, commands []*statepb.Command) ([]Result, error) {
	tx.Revision, tx.Actor = s.revision, ""
	s.retries.sweep(tx.Now)
	for _, part := range s.timers() {
		part.Expire(tx)
		s.settle(tx)
	}
	results := make([]Result, len(commands))
	for i, command := range commands {
		s.commands++
		tx.Actor = command.Actor
		var err error
		results[i] = s.retries.once(tx, command.Origin, func() Result {
			var value txn.Value
			value, err = s.dispatch(tx, command)
			if s.settle(tx); err != nil {
				return Result{Err: api.AsError(err)}
			}
			return Result{Value: value}
		})
		if errors.Is(err, txn.ErrUnknownCommand) {
			return nil, err
		}
	}
	s.revision = tx.Revision
	return results, nil
}

// NextDeadline returns the cluster time of the earliest timer, and whether there is one.
func (s *State) NextDeadline() (next time.Duration, pending bool) {
	for _, part := range s.timers() {
		if deadline, ok := part.NextDeadline(); ok && (!pending || deadline < next) {
			next, pending = deadline, true
		}
	}
	return next, pending
}

// Revision returns that of the latest event.
func (s *State) Revision() uint64 { return s.revision }

// Commands returns how many commands have been applied.
func (s *State) Commands() uint64 { return s.commands }

// Save writes a snapshot. Equal states give equal bytes.
func (s *State) Save(out io.Writer) error {
	w := table.NewWriter(out)
	w.Write(&statepb.Counters{Format: format, Commands: s.commands, Revision: s.revision, LastClient: s.retries.lastClient})
	for _, part := range s.parts() {
		part.Save(w)
	}
	return w.Flush()
}

// Load reads a snapshot.
func Load(in io.Reader) (*State, error) {
	r := table.NewReader(in)
	var counters statepb.Counters
	if r.Read(&counters) && counters.Format != format {
		return nil, fmt.Errorf("the snapshot has format %d, and this release reads format %d; upgrade this server", counters.Format, format)
	}
	s := New()
	s.commands, s.revision, s.retries.lastClient = counters.Commands, counters.Revision, counters.LastClient
	for _, part := range s.parts() {
		part.Load(r)
	}
	if err := r.Err(); err != nil {
		return nil, fmt.Errorf("read the snapshot: %w", err)
	}
	return s, nil
}
