package replica

import (
	"cmp"
	"slices"
	"sort"
	"sync"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// Interest picks events: all of them, a topic's, or one key's; or else one claim's, or with Claim
// zero, the end of a session and the loss of its claims.
type Interest struct {
	Topic          api.Event_Topic
	Key            string
	Session, Claim uint64
}

// feed keeps the recent events, and wakes those who wait for one. It never blocks on a reader.
type feed struct {
	mu          sync.Mutex
	revision    uint64
	restoredAt  uint64
	topics      map[api.Event_Topic]*history
	subscribers map[Interest]map[chan struct{}]struct{}
}

// history is a ring of one topic's events, complete above the revision dropped.
type history struct {
	events  []txn.Event
	oldest  int
	dropped uint64
}

func (h *history) add(event *txn.Event) {
	if len(h.events) < limits.EventsPerTopic {
		h.events = append(h.events, *event)
		return
	}
	h.dropped = h.events[h.oldest].Revision
	h.events[h.oldest] = *event
	h.oldest = (h.oldest + 1) % len(h.events)
}

func (h *history) at(i int) *txn.Event { return &h.events[(h.oldest+i)%len(h.events)] }

func newFeed() *feed {
	return &feed{topics: map[api.Event_Topic]*history{}, subscribers: map[Interest]map[chan struct{}]struct{}{}}
}

func (f *feed) publish(events []txn.Event) {
	if len(events) == 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wake(Interest{})
	var topic *history
	for i := range events {
		event := &events[i]
		if i == 0 || event.Topic != events[i-1].Topic {
			if topic = f.topics[event.Topic]; topic == nil {
				topic = &history{}
				f.topics[event.Topic] = topic
			}
			f.wake(Interest{Topic: event.Topic})
		}
		topic.add(event)
		f.wake(Interest{Topic: event.Topic, Key: event.Key})
		if event.Session != 0 {
			f.wake(Interest{Session: event.Session, Claim: event.Claim})
		}
		if event.Claim != 0 && event.Detail != "" {
			f.wake(Interest{Session: event.Session})
		}
	}
	f.revision = events[len(events)-1].Revision
}

// reset follows a snapshot, which may have changed anything.
func (f *feed) reset(revision uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.revision, f.restoredAt = revision, revision
	clear(f.topics)
	for interest := range f.subscribers {
		f.wake(interest)
	}
}

func (f *feed) wake(interest Interest) {
	for subscriber := range f.subscribers[interest] {
		select {
		case subscriber <- struct{}{}:
		default:
		}
	}
}

func (f *feed) subscribe(interests []Interest) (<-chan struct{}, func()) {
	subscriber := make(chan struct{}, 1)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, interest := range interests {
		if f.subscribers[interest] == nil {
			f.subscribers[interest] = map[chan struct{}]struct{}{}
		}
		f.subscribers[interest][subscriber] = struct{}{}
	}
	return subscriber, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, interest := range interests {
			if delete(f.subscribers[interest], subscriber); len(f.subscribers[interest]) == 0 {
				delete(f.subscribers, interest)
			}
		}
	}
}

func (f *feed) since(after uint64, interest Interest) (events []txn.Event, upTo uint64, complete bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if after < f.restoredAt {
		return nil, 0, false
	}
	for topic, h := range f.topics {
		if interest.Topic != api.Event_all && interest.Topic != topic {
			continue
		}
		if after < h.dropped {
			return nil, 0, false
		}
		for i := sort.Search(len(h.events), func(i int) bool { return h.at(i).Revision > after }); i < len(h.events); i++ {
			if event := h.at(i); interest.Key == "" || interest.Key == event.Key {
				events = append(events, *event)
			}
		}
	}
	slices.SortFunc(events, func(a, b txn.Event) int { return cmp.Compare(a.Revision, b.Revision) })
	return events, max(f.revision, after), true
}
