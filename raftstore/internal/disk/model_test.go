package disk

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// smallHalf makes the journal turn every few appends.
const smallHalf = 512

var errPowerCut = errors.New("power cut")

// model gives a Log and a plain raft-boltdb the same random operations.
type model struct {
	t      *testing.T
	random *rand.Rand
	dir    string
	log    *Log
	disk   *Unreliable
	plain  *raftboltdb.BoltStore

	power   atomic.Int64 // uses of the disk until the power is cut
	term    uint64
	durable uint64 // the last index that a crash must not lose
}

// A script is run once for each use that it makes of the disk, with the power
// cut at that use, and runs on after recovery through further cuts.
func TestLogMatchesPlainBoltThroughACrashAtEveryPoint(t *testing.T) {
	const steps = 24
	for seed := range uint64(4) {
		for point, crashed := int64(0), true; crashed; point++ {
			t.Run(fmt.Sprintf("seed %d point %d", seed, point), func(t *testing.T) {
				crashed = false
				crashed = newModel(t, seed).run(steps, point)
			})
		}
	}
}

func TestLogMatchesPlainBoltOverALongLife(t *testing.T) {
	newModel(t, 99).run(1500, 30)
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{t: t, random: rand.New(rand.NewPCG(seed, 0)), dir: t.TempDir(), term: 1}
	var err error
	m.plain, err = raftboltdb.New(raftboltdb.Options{Path: filepath.Join(t.TempDir(), "plain"), NoSync: true})
	m.must(err)
	m.open()
	t.Cleanup(func() {
		m.power.Store(1 << 30)
		m.must(m.plain.Close())
		// The cut may have met a drain in the background, with no later step to report it.
		if err := m.log.Close(); !errors.Is(err, errPowerCut) {
			m.must(err)
		}
	})
	return m
}

func (m *model) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// open cuts the power during recovery too, one use later each time.
func (m *model) open() {
	for uses := int64(0); ; uses++ {
		m.power.Store(uses)
		m.disk = &Unreliable{Before: func() error {
			if m.power.Add(-1) < 0 {
				return errPowerCut
			}
			return nil
		}}
		log, err := open(m.dir, smallHalf, m.disk)
		if !errors.Is(err, errPowerCut) {
			m.must(err)
			m.log = log
			return
		}
	}
}

func (m *model) run(steps int, point int64) (crashed bool) {
	m.power.Store(point)
	for range steps {
		if err := m.step(); errors.Is(err, errPowerCut) {
			crashed = true
			m.power.Store(10 + m.random.Int64N(40))
		} else {
			m.must(err)
		}
		m.compare()
	}
	return crashed
}

// step makes one operation. If the power is cut it recovers, checks that the
// outcome is a possible one, and makes it the plain store's too.
func (m *model) step() (err error) {
	first, last := m.bounds()
	within := first + m.random.Uint64N(last-first+1)
	dropsThrough := uint64(0)
	switch kind := m.random.IntN(20); {
	case kind < 11 || last == 0:
		entries := m.entries(last)
		m.must(m.plain.StoreLogs(entries))
		err = m.log.Append(entries)
	case kind < 16:
		if err = m.log.Sync(last); err == nil {
			m.durable = last
		}
	case kind < 18:
		m.term++
		m.durable = min(m.durable, within-1)
		if err = m.log.DropFrom(within); err == nil {
			m.must(m.plain.DeleteRange(within, last))
		}
	default:
		dropsThrough = min(within+uint64(m.random.IntN(3)), last)
		if err = m.log.DropThrough(dropsThrough); err == nil {
			m.must(m.plain.DeleteRange(first, dropsThrough))
		}
	}
	if errors.Is(err, errPowerCut) {
		m.recover(dropsThrough)
	}
	return err
}

func (m *model) entries(last uint64) []*raft.Log {
	if last == 0 {
		// An empty log may continue anywhere, as after a snapshot.
		last, m.durable = m.random.Uint64N(20), 0
	}
	entries := make([]*raft.Log, 1+m.random.IntN(3))
	for i := range entries {
		size := m.random.IntN(60)
		if m.random.IntN(25) == 0 {
			size = smallHalf
		}
		data := bytes.Repeat([]byte{byte(m.random.Uint32())}, size)
		entries[i] = &raft.Log{Index: last + 1 + uint64(i), Term: m.term, Type: raft.LogType(m.random.IntN(2)), Data: data}
	}
	return entries
}

func (m *model) recover(dropsThrough uint64) {
	_, err := m.disk.Tear(m.random)
	m.must(err)
	_ = m.log.Close() // fails unless there is nothing to drain
	m.open()
	m.term++
	first, last := m.bounds()
	keptFirst, keptLast := m.log.Bounds()
	if needed := max(first, dropsThrough+1); last > 0 && needed <= m.durable && (keptFirst > needed || keptLast < m.durable) {
		m.t.Fatalf("entries %d to %d were durable, and %d to %d remain", needed, m.durable, keptFirst, keptLast)
	}
	m.must(m.plain.DeleteRange(keptLast+1, last))
	if keptFirst > 0 {
		m.must(m.plain.DeleteRange(0, keptFirst-1))
	}
	m.durable = keptLast
}

func (m *model) bounds() (first, last uint64) {
	first, err := m.plain.FirstIndex()
	m.must(err)
	last, err = m.plain.LastIndex()
	m.must(err)
	return first, last
}

func (m *model) compare() {
	first, last := m.bounds()
	if gotFirst, gotLast := m.log.Bounds(); gotFirst != first || gotLast != last {
		m.t.Fatalf("holds %d to %d, want %d to %d", gotFirst, gotLast, first, last)
	}
	for index := max(first, 1) - 1; index <= last+1; index++ {
		var got, want raft.Log
		gotErr, wantErr := m.log.Get(index, &got), m.plain.GetLog(index, &want)
		if !errors.Is(gotErr, wantErr) || got.Index != want.Index || got.Term != want.Term || got.Type != want.Type || !bytes.Equal(got.Data, want.Data) {
			m.t.Fatalf("entry %d is %+v (%v), want %+v (%v)", index, got, gotErr, want, wantErr)
		}
	}
}
