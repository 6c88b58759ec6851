package run

import (
	"cmp"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/hostset"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/internal/workflow/plantext"
)

// Prepare completes a spec that has a plan and options, for hosts in name order. The leader calls it
// before the run starts, so the log holds its verdicts and no replica repeats them.
func Prepare(spec *statepb.RunSpec, hosts []selector.Host) error {
	for _, host := range hosts {
		spec.Hosts = append(spec.Hosts, host.Name)
	}
	pace(spec)
	return cmp.Or(checkSize(spec.Plan), aim(spec, hosts))
}

// pace turns the rollout of a spec's plan into numbers of its hosts.
func pace(spec *statepb.RunSpec) {
	rollout, total := spec.Plan.Rollout, len(spec.Hosts)
	spec.MaxFailures = uint32(min(total, share(cmp.Or(spec.Options.GetMaxFailures(), rollout.GetMaxFailures()), total)))
	done := 0
	for _, wave := range rollout.GetWaves() {
		if end := int(wave.GetCount()) + (int(wave.GetPercent())*total+99)/100; end > done && end < total {
			spec.WaveEnds, done = append(spec.WaveEnds, uint32(end)), end
		}
	}
}

// checkSize refuses a plan with a step that no order could carry.
func checkSize(plan *api.Plan) error {
	g := &graph{plan: plan}
	for _, step := range slices.Concat(plan.Steps.GetSteps(), plan.Finally.GetSteps()) {
		if size := g.wordBytes(step); size > limits.OpenWordBytes {
			return api.Errorf(api.Error_too_large, "step %s takes %d bytes with its parameters, and the limit is %d; push the bulk as a file",
				step.Id, size, limits.OpenWordBytes)
		}
	}
	return nil
}

// aim records the hosts that each `on` selects. It refuses what would fail, or be ignored, for want of a label.
func aim(spec *statepb.RunSpec, hosts []selector.Host) error {
	lacking := remembered(hosts, func(label string) (func(selector.Host) bool, error) {
		return func(h selector.Host) bool { _, ok := h.Labels[label]; return !ok }, nil
	})
	matching := remembered(hosts, func(text string) (func(selector.Host) bool, error) {
		parsed, err := selector.Parse(text)
		return parsed.Matches, err
	})

	recorded := map[string]bool{}
	for _, step := range slices.Concat(spec.Plan.Steps.GetSteps(), spec.Plan.Finally.GetSteps()) {
		applies := hostset.Range(0, uint32(len(hosts)))
		for _, text := range step.On {
			matched, err := matching(text)
			if err != nil {
				return api.Errorf(api.Error_invalid, "step %s: %v", step.Id, err)
			}
			if applies = hostset.Intersect(applies, matched); !recorded[text] {
				recorded[text] = true
				spec.Narrowings = append(spec.Narrowings, &statepb.RunSpec_Narrowing{Selector: text, Hosts: matched})
			}
		}
		for _, label := range plantext.Labels(step) {
			without, _ := lacking(label)
			if without = hostset.Intersect(without, applies); len(without) > 0 {
				return api.Errorf(api.Error_conflict, "step %s uses the label %q, which %d of its hosts lack, %s first; set it with `muster host label`",
					step.Id, label, hostset.Len(without), hosts[without[0]].Name)
			}
		}
	}
	for _, rule := range spec.Plan.Rollout.GetMaxUnavailable() {
		if without, _ := lacking(rule.Label); hostset.Len(without) == len(hosts) {
			return api.Errorf(api.Error_conflict, "max_unavailable goes by the label %q, which no target has; set it with `muster host label`", rule.Label)
		}
	}
	return nil
}

// remembered returns a function that gives the hosts that pass the test for a key, testing them once.
func remembered(hosts []selector.Host, testFor func(key string) (func(selector.Host) bool, error)) func(string) (hostset.Set, error) {
	known := map[string]hostset.Set{}
	return func(key string) (hostset.Set, error) {
		set, ok := known[key]
		if ok {
			return set, nil
		}
		test, err := testFor(key)
		if err != nil {
			return nil, err
		}
		for index, host := range hosts {
			if test(host) {
				set = hostset.Append(set, uint32(index))
			}
		}
		known[key] = set
		return set, nil
	}
}
