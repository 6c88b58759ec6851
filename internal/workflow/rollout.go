package workflow

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

var rolloutKeys = []string{"waves", "soak", "max_failures", "max_unavailable"}

// ParseHostCount reads a number of hosts, such as 3, or a share of them, such as 25%.
func ParseHostCount(text string) (*api.HostCount, error) {
	if digits, isShare := strings.CutSuffix(strings.TrimSpace(text), "%"); isShare {
		if n, ok := parseNumber(digits, 0, 100); ok {
			return &api.HostCount{Amount: &api.HostCount_Percent{Percent: n}}, nil
		}
	} else if n, ok := parseNumber(digits, 0, math.MaxInt32); ok {
		return &api.HostCount{Amount: &api.HostCount_Count{Count: n}}, nil
	}
	return nil, fmt.Errorf("%.40q is not a whole number of hosts, such as 3, or a whole percentage up to 100%%", text)
}

func (c *compiler) rollout(at place, n *yamldoc.Node) *api.Rollout {
	rollout := &api.Rollout{}
	if n == nil || n.Kind == yamldoc.Null || !c.mapping(n, "rollout", rolloutKeys) {
		return rollout
	}
	waves, soak := n.Get("waves"), n.Get("soak")
	rollout.Waves = c.waves(at, waves)
	rollout.Soak = c.duration(at, soak, "soak", 0)
	if budget := n.Get("max_failures"); budget != nil {
		rollout.MaxFailures = c.hostCount(c.single(at, budget, "max_failures"), budget, "max_failures", 0)
	}
	for _, f := range c.entries(n.Get("max_unavailable"), "max_unavailable") {
		limit := c.hostCount(c.single(at, f.Value, f.Key), f.Value, "max_unavailable", 1)
		rollout.MaxUnavailable = append(rollout.MaxUnavailable, &api.UnavailableLimit{Label: f.Key, Limit: limit})
	}
	slices.SortFunc(rollout.GetMaxUnavailable(), func(a, b *api.UnavailableLimit) int { return cmp.Compare(a.GetLabel(), b.GetLabel()) })
	oneWave := waves == nil || len(rollout.GetWaves()) == 1 && rollout.GetWaves()[0].GetPercent() == 100
	if rollout.GetSoak().AsDuration() > 0 && oneWave && len(rollout.GetMaxUnavailable()) == 0 {
		c.errs.Addf(soak.Pos, "soak is the pause between waves, so it would have no effect on a single wave")
	}
	return rollout
}

func (c *compiler) waves(at place, n *yamldoc.Node) []*api.HostCount {
	var waves []*api.HostCount
	var count, percent uint32
	for _, v := range c.values(at, n, "waves").items {
		wave := c.hostCount(v, n, "a wave", 1)
		if wave == nil {
			continue
		}
		if percent == 100 || wave.GetCount() <= count && wave.GetPercent() <= percent {
			c.errs.Addf(n.Pos, "waves must rise, because each counts all hosts done by its end; for waves of 2, 2 and the rest, write [2, 4, 100%%]")
		}
		count, percent = max(count, wave.GetCount()), max(percent, wave.GetPercent())
		waves = append(waves, wave)
	}
	return waves
}

// hostCount is nil if v is unknown or wrong.
func (c *compiler) hostCount(v value, n *yamldoc.Node, what string, least uint32) *api.HostCount {
	text, known := c.settle(v, n, what)
	if !known {
		return nil
	}
	count, err := ParseHostCount(text)
	switch {
	case err != nil:
		c.errs.Addf(n.Pos, "%s: %v", what, err)
	case count.GetCount()+count.GetPercent() < least:
		c.errs.Addf(n.Pos, "%s of %s would let no host start", what, text)
	default:
		return count
	}
	return nil
}
