package gossip

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// rejoinProbes is the mean pause between looks for missing seeds, in probe
	// intervals.
	rejoinProbes = 3
	// rejoiners is how many members of a connected pool, on average, try a
	// missing seed in each round. A join exchanges the whole member list, so if
	// all of them tried, a seed's return would cost the square of the pool's size.
	rejoiners = 3
)

// SetSeeds names the members, usually the servers, through which this one
// joins the pool, now and whenever it finds one of them missing.
func (p *Pool) SetSeeds(seeds []Member) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Equal(p.seeds, seeds) {
		p.seeds = slices.Clone(seeds)
		signal(p.seeded)
	}
}

func (p *Pool) rejoin(ctx context.Context, pause time.Duration) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.seeded:
		case <-time.After(pause/2 + rand.N(pause)):
		}
		missing, members := p.missingSeeds()
		if len(missing) == 0 || rand.N(members) >= rejoiners {
			continue
		}
		seed := missing[rand.N(len(missing))]
		// One that is cut off takes ten seconds to fail, which must not hold up the others.
		go func() {
			if _, err := p.list.Join([]string{seed.Address}); err != nil {
				p.log.Debug("could not join", "seed", seed.Name, "error", err)
			}
		}()
	}
}

// missingSeeds also returns the size of the pool, which is at least one.
func (p *Pool) missingSeeds() (missing []Member, members int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, seed := range p.seeds {
		if !p.alive[seed.Name] {
			missing = append(missing, seed)
		}
	}
	return missing, max(len(p.alive), 1)
}
