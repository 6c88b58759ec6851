package client

import (
	"context"
	"errors"
	"iter"

	"github.com/muster-fleet/muster/api"
)

// ErrNoLeader means that nobody has won an election.
var ErrNoLeader = errors.New("the election has no leader")

// Leader is the winner of an election, which is the lock of the same name.
type Leader struct {
	// Value is what it campaigned with, such as its address.
	Value string
	// Token is its fencing token, which is above that of every earlier leader.
	Token uint64
}

// Leadership is a won election. Its Context ends before another candidate can win.
type Leadership struct{ *Lock }

// Campaign waits until the session wins an election. Candidates win in the order in which they came.
func (s *Session) Campaign(ctx context.Context, election, value string, options ...LockOption) (*Leadership, error) {
	l, err := s.Lock(ctx, election, append([]LockOption{Value(value)}, options...)...)
	if err != nil {
		return nil, err
	}
	return &Leadership{l}, nil
}

// Resign lets the next candidate win. If the leadership had been lost, it returns why.
func (l *Leadership) Resign(ctx context.Context) error { return l.Unlock(ctx) }

// Leader returns the winner of an election, or ErrNoLeader.
func (c *Client) Leader(ctx context.Context, election string) (Leader, error) {
	lock, err := c.GetLock(ctx, election)
	if err != nil {
		return Leader{}, err
	}
	if leader := leaderOf(lock); leader != (Leader{}) {
		return leader, nil
	}
	return Leader{}, ErrNoLeader
}

// Observe yields the leader of an election now and at each change, and the zero Leader while there
// is none. A slow observer may miss a short reign. It ends with an error, at the latest ctx's.
func (c *Client) Observe(ctx context.Context, election string) iter.Seq2[Leader, error] {
	return func(yield func(Leader, error) bool) {
		var last *Leader
		for {
			lock, err := c.GetLock(ctx, election)
			if err == nil {
				if leader := leaderOf(lock); last == nil || leader != *last {
					if last = &leader; !yield(leader, nil) {
						return
					}
				}
				err = c.AwaitChange(ctx, api.Event_lock, election, lock.Revision)
			}
			if err != nil && !transient(err) {
				yield(Leader{}, err)
				return
			}
		}
	}
}

func leaderOf(lock *api.Lock) Leader {
	for _, holder := range lock.Holders {
		if holder.State == api.Claim_held {
			return Leader{Value: holder.Value, Token: holder.Token}
		}
	}
	return Leader{}
}
