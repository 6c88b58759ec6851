package fault

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/jepsen/history"
	"github.com/muster-fleet/muster/jepsen/testbed"
)

// Calms let work resume. Faults last from less than a takeover to more than a lease.
const (
	minCalm, maxCalm     = 500 * time.Millisecond, 1500 * time.Millisecond
	minLength, maxLength = 200 * time.Millisecond, 3 * time.Second
)

// Episode is a calm, and then one fault or two at once.
type Episode struct {
	calm, length time.Duration
	faults       []card
	seed         uint64
}

type card struct {
	fault
	layer layer
}

// Record is a fault as it happened.
type Record struct {
	Name   string       `json:"name"`
	Detail string       `json:"detail"`
	Start  history.Time `json:"start"`
	End    history.Time `json:"end"`
}

// Schedule deals the faults of the nemeses like a deck of cards, so that each comes once before
// any comes again. Each takes the next card of another layer with it, if there is one.
func Schedule(nemeses []Nemesis, duration time.Duration, seed uint64) (episodes []Episode) {
	random := rand.New(rand.NewPCG(seed, 0))
	between := func(low, high time.Duration) time.Duration {
		return low + time.Duration(random.Int64N(int64(high-low)))
	}
	var deck []card
	for duration > 0 {
		if len(deck) == 0 {
			for _, nemesis := range nemeses {
				for _, f := range nemesis.faults {
					deck = append(deck, card{f, nemesis.layer})
				}
			}
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		episode := Episode{calm: between(minCalm, maxCalm), length: between(minLength, maxLength), faults: []card{deck[0]}, seed: random.Uint64()}
		deck = deck[1:]
		if i := slices.IndexFunc(deck, func(c card) bool { return c.layer != episode.faults[0].layer }); i >= 0 {
			episode.faults = append(episode.faults, deck[i])
			deck = slices.Delete(deck, i, i+1)
		}
		episodes = append(episodes, episode)
		duration -= episode.calm + episode.length + max(episode.faults[0].extra, episode.faults[len(episode.faults)-1].extra)
	}
	return episodes
}

// String describes the episode as it is planned.
func (e Episode) String() string {
	names := make([]string, len(e.faults))
	for i, f := range e.faults {
		names[i] = fmt.Sprintf("%s for %v", f.name, (e.length + f.extra).Round(10*time.Millisecond))
	}
	return strings.Join(names, ", and ")
}

// Run plays the episode against a healthy cluster, and returns once it is healed. An error is the
// suite's own, and no verdict on Muster.
func (e Episode) Run(ctx context.Context, bed *testbed.Bed, leader *testbed.Node) ([]Record, error) {
	sleep(ctx, e.calm)
	records := make([]Record, len(e.faults))
	var striking errgroup.Group
	for i, f := range e.faults {
		striking.Go(func() error {
			s := &strike{Bed: bed, ctx: ctx, random: rand.New(rand.NewPCG(e.seed, uint64(i))), leader: leader, length: e.length + f.extra}
			start := history.Now()
			err := f.inject(s)
			records[i] = Record{f.name, strings.Join(s.notes, "; "), start, history.Now()}
			return err
		})
	}
	return records, striking.Wait()
}
