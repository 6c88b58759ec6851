package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
)

// Explain says where a request with one code would go. The text is NAME=VALUE, or a value alone,
// which is read as the kind of code that it most looks like.
func (l *Layout) Explain(text string, lookUp func(key uint64) (Pin, bool)) (*api.CodeExplanation, error) {
	name, value, _ := strings.Cut(text, "=")
	if !slices.ContainsFunc(l.kinds, func(k kind) bool { return k.name == name }) {
		name, value = "", text
	}
	value = strings.TrimSpace(value)

	type reading struct {
		code
		pin    Pin
		pinned bool
		rank   int
	}
	var readings []reading
	for i := range l.kinds {
		if k := &l.kinds[i]; (name == "" || name == k.name) && k.accepts(value) {
			var r reading
			k.reduce(&r.code, i, value)
			r.pin, r.pinned = lookUp(r.key)
			r.rank = k.resemblance(value, r.pinned)
			readings = append(readings, r)
		}
	}
	if len(readings) == 0 {
		return nil, api.Errorf(api.Error_invalid, "%.80q matches no code of %s, which has %s; a request with only that goes round-robin", text, l.Spec.Name, l.codeNames())
	}
	slices.SortStableFunc(readings, func(a, b reading) int { return cmp.Compare(b.rank, a.rank) })

	best := readings[0]
	own := l.follow(&best.code, best.pin, best.pinned)
	e := &api.CodeExplanation{Code: l.kinds[best.kind].name, Rule: own.rule, Reason: own.describe(&best.code, best.pin)}
	for _, other := range readings[1:] {
		e.OtherCodes = append(e.OtherCodes, l.kinds[other.kind].name)
	}
	switch {
	case !own.lost():
		e.Worker, e.Address = &own.to.Number, own.to.Address
	case l.Strict():
		e.Rule, e.Reason = api.CodeExplanation_refused, e.Reason+"; the pool is strict, so the request is refused"
	case !l.hasRoom():
		e.Rule, e.Reason = api.CodeExplanation_refused, e.Reason+"; no healthy worker takes new codes, so the request is refused"
	default:
		e.Rule, e.Reason = api.CodeExplanation_failover, e.Reason+"; the next request pins it to a healthy worker"
	}
	return e, nil
}

// resemblance ranks how likely it is that a value which the kind accepts is of that kind.
func (k *kind) resemblance(value string, pinned bool) int {
	_, numeric := parse(value, k.field.base, false)
	switch {
	case pinned:
		return 4
	case k.prefix != "" || k.pattern != nil:
		return 3
	case k.external:
		return 1
	case numeric:
		return 2
	default:
		return 0
	}
}

func (d lead) describe(c *code, pin Pin) (text string) {
	switch {
	case d.rule == api.CodeExplanation_pin:
		if text = fmt.Sprintf("it is pinned to worker %d", pin.Worker()); pin&Inherited != 0 {
			text += ", which inherited it"
		}
	case c.external && d.to == nil:
		return fmt.Sprintf("it is in slot %d, which has no owner", c.number)
	case c.external:
		if text = fmt.Sprintf("it is in slot %d, which belongs to worker %d", c.number, d.to.Number); d.next != nil {
			text += fmt.Sprintf(" and is moving to worker %d", d.next.Number)
		}
	case c.number == nobody:
		return "it holds no worker number"
	default:
		text = fmt.Sprintf("it names worker %d", c.number)
	}
	if d.to == nil {
		text += ", but the pool has no such worker"
	} else if d.to.Failed {
		text += fmt.Sprintf(", but worker %d is unhealthy", d.to.Number)
	}
	return text
}
