package replica

import (
	"slices"
	"testing"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

func TestTheFeedGivesEveryEventInOrderOrSaysThatItCannot(t *testing.T) {
	f, tx := newFeed(), &txn.Tx{}
	tx.Emit(txn.Event{Topic: api.Event_host, Key: "a"})
	for range limits.EventsPerTopic + 5 {
		tx.Emit(txn.Event{Topic: api.Event_lock, Key: "a"})
	}
	tx.Emit(txn.Event{Topic: api.Event_host, Key: "b"})
	f.publish(tx.Events)
	last := tx.Revision

	expect := func(after uint64, interest Interest, count int, first uint64) {
		t.Helper()
		events, upTo, complete := f.since(after, interest)
		if complete != (count >= 0) || len(events) != max(count, 0) {
			t.Fatalf("%+v after %d: %d events, complete=%v; want %d", interest, after, len(events), complete, count)
		}
		ordered := slices.IsSortedFunc(events, func(a, b txn.Event) int { return int(a.Revision) - int(b.Revision) })
		if count > 0 && (events[0].Revision != first || !ordered || upTo != last) {
			t.Errorf("%+v after %d: from %d up to %d, ordered=%v", interest, after, events[0].Revision, upTo, ordered)
		}
	}
	const incomplete = -1
	expect(5, Interest{Topic: api.Event_lock}, incomplete, 0)
	expect(5, Interest{}, incomplete, 0)
	expect(6, Interest{}, limits.EventsPerTopic+1, 7)
	expect(0, Interest{Topic: api.Event_host}, 2, 1)
	expect(0, Interest{Topic: api.Event_host, Key: "b"}, 1, last)

	woken, stop := f.subscribe([]Interest{{Session: 1}})
	f.reset(last + 10)
	<-woken
	expect(last, Interest{Topic: api.Event_host}, incomplete, 0)
	expect(last+10, Interest{}, 0, 0)
	if stop(); len(f.subscribers) != 0 {
		t.Errorf("a subscription was left behind: %v", f.subscribers)
	}
}
