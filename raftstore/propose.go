package raftstore

import (
	"context"
	"encoding/binary"
	"fmt"
)

const (
	// batchBytes caps the commands that share an entry; a larger one goes alone.
	// It bounds how long an urgent command waits behind others.
	batchBytes = 256 << 10
	// queueBytes bounds the commands that wait: about a second of work.
	queueBytes = 4 * MaxCommandBytes
	// urgentQueueBytes holds a renewal from each of some hundred thousand sessions.
	urgentQueueBytes = 2 * MaxCommandBytes
	// callerBytes is charged for each waiting command, which bounds their number.
	callerBytes = 128
)

// Proposal is one command for the machine.
type Proposal struct {
	// Command must not change after the call.
	Command []byte
	// Term, unless zero, is the only term in which the command may take effect.
	Term uint64
	// Urgent commands go ahead of the others and have a bound of their own.
	Urgent bool
}

// Propose returns the command's result once a majority has it on disk and this
// server has applied it. Only after ErrUnknownOutcome may a command that
// returned an error have taken effect.
func (s *Store[R]) Propose(ctx context.Context, p Proposal) (result R, err error) {
	ticket, err := s.Submit(ctx, p)
	if err != nil {
		return result, err
	}
	return ticket.Wait(ctx)
}

// Submit is the first half of Propose: it queues the command and does not wait
// for it. Commands of equal urgency apply in the order of their submission.
func (s *Store[R]) Submit(ctx context.Context, p Proposal) (Ticket[R], error) {
	if len(p.Command) > MaxCommandBytes {
		return Ticket[R]{}, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, len(p.Command), MaxCommandBytes)
	}
	if err := ctx.Err(); err != nil {
		return Ticket[R]{}, err
	}
	r, err := s.leading(ctx)
	if err != nil {
		return Ticket[R]{}, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended || p.Term != 0 && p.Term != r.term {
		return Ticket[R]{}, ErrNotLeader
	}
	q := &r.normal
	if p.Urgent {
		q = &r.urgent
	}
	if len(q.batches) == 0 && len(r.flights) < maxFlights {
		r.wake.raise()
	}
	return q.add(p.Command)
}

// Ticket stands for a submitted command.
type Ticket[R any] struct {
	batch *batch[R]
	place int
}

// Done closes when Wait will no longer block. Commands that share an entry
// share the channel.
func (t Ticket[R]) Done() <-chan struct{} { return t.batch.done }

// Wait is the second half of Propose.
func (t Ticket[R]) Wait(ctx context.Context) (result R, err error) {
	select {
	case <-t.batch.done:
	default:
		select {
		case <-t.batch.done:
		case <-ctx.Done():
			return result, fmt.Errorf("%w: %w", ErrUnknownOutcome, ctx.Err())
		}
	}
	if t.batch.err != nil {
		return result, t.batch.err
	}
	return t.batch.results[t.place], nil
}

// batch is commands that will share an entry, and so one outcome.
type batch[R any] struct {
	commands [][]byte
	bytes    int // at least what they take in an entry
	results  []R
	err      error
	done     chan struct{}
}

func (b *batch[R]) finish(results []R, err error) {
	b.results, b.err = results, err
	close(b.done)
}

type queue[R any] struct {
	batches     []*batch[R]
	load, limit int
	lastCount   int // the size of the last batch, as a guess at the next
}

func (q *queue[R]) add(command []byte) (Ticket[R], error) {
	size := binary.MaxVarintLen32 + len(command)
	if q.load+size+callerBytes > q.limit {
		return Ticket[R]{}, ErrBusy
	}
	q.load += size + callerBytes
	if n := len(q.batches); n == 0 || q.batches[n-1].bytes+size > batchBytes {
		q.batches = append(q.batches, &batch[R]{commands: make([][]byte, 0, q.lastCount), done: make(chan struct{})})
	}
	b := q.batches[len(q.batches)-1]
	b.commands = append(b.commands, command)
	b.bytes += size
	return Ticket[R]{b, len(b.commands) - 1}, nil
}

// take moves the oldest batch, if there is one, to taken.
func (q *queue[R]) take(taken []*batch[R]) []*batch[R] {
	if len(q.batches) == 0 {
		return taken
	}
	b := q.batches[0]
	q.batches[0], q.batches = nil, q.batches[1:]
	q.lastCount = len(b.commands)
	q.load -= b.bytes + callerBytes*len(b.commands)
	return append(taken, b)
}
