package history

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
)

// Journal is one worker's part of the history. It panics if it cannot write, since a history with
// holes proves nothing.
type Journal struct {
	worker, workload string

	mu   sync.Mutex
	file *os.File
	next int
}

// Create starts the journal of a worker, whose name must be new.
func Create(dir, workload, worker string) (*Journal, error) {
	file, err := os.OpenFile(filepath.Join(dir, worker), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	return &Journal{worker: worker, workload: workload, file: file}, err
}

// Close ends the journal.
func (j *Journal) Close() error { return j.file.Close() }

// Call is an operation in progress.
type Call struct {
	journal *Journal
	op      Op
}

// Begin records an operation as unknown. Call it before sending anything. The value may be nil.
func (j *Journal) Begin(kind, key string, value any) *Call {
	j.mu.Lock()
	defer j.mu.Unlock()
	call := &Call{j, Op{Worker: j.worker, Number: j.next, Workload: j.workload, Kind: kind, Key: key, Call: Now(), Return: Never, Outcome: Unknown}}
	j.next++
	call.write(value)
	return call
}

// Note records something that the worker saw or did without asking the cluster.
func (j *Journal) Note(kind, key string, value any, err error) {
	call := j.Begin(kind, key, nil)
	call.op.Local = true
	call.End(value, err)
}

// End records the outcome that err implies. A value that is not nil replaces that of Begin.
func (c *Call) End(value any, err error) { c.EndAs(OutcomeOf(err), value, err) }

// EndAs is End for an operation whose error does not tell its outcome.
func (c *Call) EndAs(outcome Outcome, value any, err error) {
	c.op.Return, c.op.Outcome = Now(), outcome
	if err != nil {
		c.op.Code, c.op.Error = api.AsError(err).Code.String(), err.Error()
	}
	c.journal.mu.Lock()
	defer c.journal.mu.Unlock()
	c.write(value)
}

func (c *Call) write(value any) {
	if value != nil {
		c.op.Value = encode(value)
	}
	if _, err := c.journal.file.Write(append(encode(c.op), '\n')); err != nil {
		panic(err)
	}
}

// OutcomeOf takes the client at its word: a call that may have had an effect says so.
func OutcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return OK
	case errors.Is(err, client.ErrOutcomeUnknown):
		return Unknown
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled), api.AsError(err).Code.Transient():
		return Failed
	default:
		return Refused
	}
}
