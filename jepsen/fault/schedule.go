package fault

import (
	"cmp"
	"context"
	"fmt"
	"iter"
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
// It yields each episode with the planned length of those before it.
func Schedule(nemeses []Nemesis, duration time.Duration, seed uint64) iter.Seq2[time.Duration, Episode] {
	return func(yield func(time.Duration, Episode) bool) {
		d := dealer{nemeses: nemeses, random: rand.New(rand.NewPCG(seed, 0))}
		for planned := time.Duration(0); planned < duration; {
			episode := d.deal()
			if !yield(planned, episode) {
				return
			}
			planned += episode.calm + episode.length + slices.MaxFunc(episode.faults, func(a, b card) int { return cmp.Compare(a.extra, b.extra) }).extra
		}
	}
}

type dealer struct {
	nemeses []Nemesis
	random  *rand.Rand
	deck    []card
}

func (d *dealer) deal() Episode {
	if len(d.deck) == 0 {
		for _, nemesis := range d.nemeses {
			for _, f := range nemesis.faults {
				d.deck = append(d.deck, card{f, nemesis.layer})
			}
		}
		d.random.Shuffle(len(d.deck), func(i, j int) { d.deck[i], d.deck[j] = d.deck[j], d.deck[i] })
	}
	first := d.take(0)
	episode := Episode{calm: d.between(minCalm, maxCalm), length: d.between(minLength, maxLength), faults: []card{first}, seed: d.random.Uint64()}
	if i := slices.IndexFunc(d.deck, func(c card) bool { return c.layer != first.layer }); i >= 0 {
		episode.faults = append(episode.faults, d.take(i))
	}
	return episode
}

func (d *dealer) take(i int) card {
	taken := d.deck[i]
	d.deck = slices.Delete(d.deck, i, i+1)
	return taken
}

func (d *dealer) between(low, high time.Duration) time.Duration {
	return low + time.Duration(d.random.Int64N(int64(high-low)))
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
