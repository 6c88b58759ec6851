package run

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/hostset"
)

// gate keeps a wave from taking too many of any group out of service: the hosts that share a value
// of a max_unavailable label, and those that are named as a voting server is.
type gate struct {
	groups []*group
	// seats gives the groups of each candidate, by its index in the run.
	seats [][]seat
}

type group struct {
	name        string
	size, limit int
	// out names the members that are not Up or are held by a run.
	out []string
	// taken counts the further members that the wave takes out.
	taken int
}

type seat struct {
	*group
	isOut bool
}

// newGate leaves max_unavailable out of a preparation, which takes no host out of service.
func newGate(world World, voters *statepb.Voters, spec *statepb.RunSpec, candidates hostset.Set, preparing bool) *gate {
	g := &gate{}
	if spec.Options.GetReadOnly() {
		return g
	}
	join := func(to *group, name string, isOut bool) {
		to.size++
		if isOut {
			to.out = append(to.out, name)
		}
		if index, ok := slices.BinarySearch(spec.Hosts, name); ok && hostset.Has(candidates, uint32(index)) {
			if g.seats == nil {
				g.seats = make([][]seat, len(spec.Hosts))
			}
			g.seats[index] = append(g.seats[index], seat{to, isOut})
		}
	}

	servers := &group{name: "the voting servers", limit: max(1, (len(voters.GetServers())-1)/2)}
	g.groups = append(g.groups, servers)
	for _, voter := range voters.GetServers() {
		// A server's agent being away does not cost its vote; a run that holds it might.
		join(servers, voter.Name, !voter.Healthy || world.holderOf(voter.Name) != "")
	}
	if preparing {
		return g
	}
	for _, rule := range spec.Plan.Rollout.GetMaxUnavailable() {
		byValue, first := map[string]*group{}, len(g.groups)
		for host := range world.Fleet.Hosts() {
			value := world.Fleet.Label(host.Name, rule.Label)
			if byValue[value] == nil {
				byValue[value] = &group{name: rule.Label + "=" + value}
				g.groups = append(g.groups, byValue[value])
			}
			join(byValue[value], host.Name, !host.Up || world.holderOf(host.Name) != "")
		}
		for _, group := range g.groups[first:] {
			group.limit = max(1, share(rule.Limit, group.size))
		}
	}
	return g
}

// share returns a number of hosts out of total; a percentage rounds down.
func share(count *api.HostCount, total int) int {
	return int(count.GetCount()) + int(count.GetPercent())*total/100
}

// admit returns the candidates that one wave may take, or else what keeps out the first. A host
// that is out already needs room like any other, for it may be back at any moment.
func (g *gate) admit(candidates hostset.Set) (wave hostset.Set, obstacle string) {
	if g.seats == nil {
		return candidates, ""
	}
	for _, group := range g.groups {
		group.taken = 0
	}
	var full *group
	for host := range hostset.All(candidates) {
		if at := slices.IndexFunc(g.seats[host], seat.full); at >= 0 {
			if full == nil {
				full = g.seats[host][at].group
			}
			continue
		}
		for _, seat := range g.seats[host] {
			if !seat.isOut {
				seat.taken++
			}
		}
		wave = hostset.Append(wave, host)
	}
	if len(wave) > 0 {
		return wave, ""
	}
	name := full.name
	if label, unset := strings.CutSuffix(name, "="); unset {
		name = "the hosts without the label " + label
	}
	return nil, fmt.Sprintf("room among %s: at most %d may be unavailable, and that counts %s", name, full.limit, list(full.out))
}

func (s seat) full() bool {
	others := len(s.out) + s.taken
	if s.isOut {
		others--
	}
	return others >= s.limit
}
