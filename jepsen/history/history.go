// Package history records what clients asked and were told, in a way that survives their death.
package history

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Time is a reading of the machine's monotonic clock, which all processes share.
type Time = time.Duration

// Never is the end of an operation that may take effect at any later time.
const Never Time = 1<<63 - 1

// Now reads the clock.
func Now() Time {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		panic(err)
	}
	return Time(now.Nano())
}

// Outcome is how an operation ended.
type Outcome string

const (
	// OK is an operation that took effect.
	OK Outcome = "ok"
	// Refused is one that the cluster answered with a no.
	Refused Outcome = "refused"
	// Failed is one that got no answer, and had no effect.
	Failed Outcome = "failed"
	// Unknown is one that may have had an effect, or may yet.
	Unknown Outcome = "unknown"
)

// Op is one operation of one worker.
type Op struct {
	// Worker and Number identify it.
	Worker   string `json:"worker"`
	Number   int    `json:"number"`
	Workload string `json:"workload"`
	Kind     string `json:"kind"`
	Key      string `json:"key,omitempty"`
	// Local is set if it did not involve the cluster, and so says nothing of its availability.
	Local bool `json:"local,omitempty"`
	Call  Time `json:"call"`
	// Return is Never if the worker died first.
	Return  Time    `json:"return"`
	Outcome Outcome `json:"outcome"`
	// Code is the name of the api.Error_Code of Error.
	Code  string          `json:"code,omitempty"`
	Error string          `json:"error,omitempty"`
	Value json.RawMessage `json:"value,omitempty"`
}

// Answered reports whether the cluster gave a definite answer.
func (o Op) Answered() bool { return o.Outcome == OK || o.Outcome == Refused }

// String says where to find the operation in the history.
func (o Op) String() string { return fmt.Sprintf("%s #%d (%s %s)", o.Worker, o.Number, o.Kind, o.Key) }

// Value decodes an operation's value, which is zero if there is none.
func Value[T any](op Op) (value T) {
	if op.Value != nil {
		if err := json.Unmarshal(op.Value, &value); err != nil {
			panic(fmt.Errorf("the value of %v: %w", op, err))
		}
	}
	return value
}

// History is a list of operations in the order of their calls.
type History []Op

// Where returns the operations that match.
func (h History) Where(match func(Op) bool) (matching History) {
	for _, op := range h {
		if match(op) {
			matching = append(matching, op)
		}
	}
	return matching
}

// Of returns the operations of one workload.
func (h History) Of(workload string) History {
	return h.Where(func(op Op) bool { return op.Workload == workload })
}

// Done returns the operations of one kind that took effect.
func (h History) Done(kind string) History {
	return h.Where(func(op Op) bool { return op.Kind == kind && op.Outcome == OK })
}

// Collect merges the journals in a folder.
func Collect(dir string) (History, error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*"))
	if err != nil {
		return nil, err
	}
	var all History
	for _, path := range paths {
		ops, err := readJournal(path)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
		all = append(all, ops...)
	}
	slices.SortStableFunc(all, func(a, b Op) int { return cmp.Compare(a.Call, b.Call) })
	return all, nil
}

// readJournal keeps the last record of each operation.
func readJournal(path string) (History, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var ops History
	for decoder := json.NewDecoder(file); ; {
		var op Op
		switch err := decoder.Decode(&op); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF): // A kill may cut the last record short.
			return ops, nil
		case err != nil:
			return nil, err
		case op.Number < len(ops):
			ops[op.Number] = op
		default:
			ops = append(ops, op)
		}
	}
}

// Save writes one operation a line.
func (h History) Save(path string) error {
	var lines []byte
	for _, op := range h {
		lines = append(append(lines, encode(op)...), '\n')
	}
	return os.WriteFile(path, lines, 0o644)
}

func encode(value any) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
