package table

import "time"

// Timers orders keys by deadline. A zero deadline stands for none, and is ignored.
type Timers[K any] struct {
	rows Table[timer[K], struct{}]
}

type timer[K any] struct {
	deadline time.Duration
	key      K
}

// NewTimers returns an empty set, in which less orders keys with equal deadlines.
func NewTimers[K any](less func(a, b K) bool) Timers[K] {
	return Timers[K]{NewFunc[timer[K], struct{}](func(a, b timer[K]) bool {
		if a.deadline != b.deadline {
			return a.deadline < b.deadline
		}
		return less(a.key, b.key)
	})}
}

// Clone returns an independent set in constant time.
func (t Timers[K]) Clone() Timers[K] { return Timers[K]{t.rows.Clone()} }

// Move changes the deadline of key from one time to another.
func (t Timers[K]) Move(key K, from, to time.Duration) {
	if from != 0 {
		t.rows.Delete(timer[K]{from, key})
	}
	if to != 0 {
		t.rows.Set(timer[K]{to, key}, struct{}{})
	}
}

// Next returns the earliest deadline, and whether there is one.
func (t Timers[K]) Next() (time.Duration, bool) {
	first, _, ok := t.rows.First()
	return first.deadline, ok
}

// Due returns the key with the earliest deadline, if that has come. The caller must move it.
func (t Timers[K]) Due(now time.Duration) (K, bool) {
	first, _, ok := t.rows.First()
	return first.key, ok && first.deadline <= now
}
