package yang

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
)

// result is the value of a term.
type result struct {
	kind   resultKind
	nodes  *nodeSet
	text   string
	number float64
	truth  bool
}

// nodeSet is in document order.
type nodeSet struct {
	all    []*instance
	byText map[string][]*instance
}

func nodesResult(nodes []*instance) result { return result{nodes: &nodeSet{all: nodes}} }
func stringResult(text string) result      { return result{kind: stringKind, text: text} }
func numberResult(number float64) result   { return result{kind: numberKind, number: number} }
func boolResult(truth bool) result         { return result{kind: boolKind, truth: truth} }

// evaluation is that of one expression for one node.
type evaluation struct {
	*document
	source  *source
	current *instance
}

// focus is the context node, and its place among those that a predicate tests.
type focus struct {
	at             *instance
	position, size int
}

// site is a term as evaluated from a node. What is worked out for one is kept, so that ten
// thousand references to a list of ten thousand do not each search it.
type site struct {
	term *term
	from *instance
}

// worthKeeping is the size of a search, in steps, below which repeating it costs less than a map.
const worthKeeping = 16

func (d *document) evaluate(e *expression, at *instance) result {
	return evaluation{d, e.defined.source, at}.eval(e.term, focus{at, 1, 1})
}

func (e evaluation) eval(t *term, f focus) result {
	e.spend(1)
	switch t.op {
	case opLiteral:
		e.spend(len(t.constant.text) / 64)
		return t.constant
	case opPath:
		return e.path(t, f)
	case opFilter:
		return nodesResult(e.filter(e.eval(t.args[0], f).nodes.all, t.args[1:]))
	case "|":
		return nodesResult(e.inOrder(slices.Concat(e.eval(t.args[0], f).nodes.all, e.eval(t.args[1], f).nodes.all)))
	case "or":
		return boolResult(e.eval(t.args[0], f).holds() || e.eval(t.args[1], f).holds())
	case "and":
		return boolResult(e.eval(t.args[0], f).holds() && e.eval(t.args[1], f).holds())
	case "=", "!=", "<", "<=", ">", ">=":
		return boolResult(e.compare(t.op, e.eval(t.args[0], f), e.eval(t.args[1], f)))
	}
	args := make([]result, len(t.args))
	for i, arg := range t.args {
		args[i] = e.eval(arg, f)
	}
	switch t.kind {
	case nodesKind:
		return nodesResult(e.nodesFunction(t, args))
	case stringKind:
		return stringResult(e.stringFunction(t, args))
	case numberKind:
		return numberResult(e.numberFunction(t, args, f))
	}
	return boolResult(e.boolFunction(t, args))
}

func (e evaluation) path(t *term, f focus) result {
	from, steps := f.at, t.steps
	switch {
	case t.absolute:
		from = e.root
	case t.args != nil:
		return nodesResult(e.walk(e.eval(t.args[0], f).nodes.all, steps))
	}
	for len(steps) > 0 && steps[0].axis == "parent" && steps[0].module == nil && steps[0].predicates == nil && from.parent != nil {
		from, steps = from.parent, steps[1:]
	}
	if kept := e.paths[site{t, from}]; kept != nil {
		return result{nodes: kept}
	}
	budget := e.budget
	found := nodesResult(e.walk([]*instance{from}, steps))
	if !t.current && budget-e.budget > worthKeeping {
		e.paths[site{t, from}] = found.nodes
	}
	return found
}

func (e evaluation) walk(nodes []*instance, steps []*step) []*instance {
	for _, s := range steps {
		var next []*instance
		for _, from := range nodes {
			found := e.filter(e.candidates(s, from), s.predicates)
			if e.spend(1 + len(found)); next == nil {
				next = slices.Clip(found)
			} else {
				next = append(next, found...)
			}
		}
		if nodes = next; len(nodes) > 1 && (s.axis != "child" || s.name == "") {
			nodes = e.inOrder(slices.Clone(nodes))
		}
	}
	return nodes
}

// candidates returns the nodes on a step's axis that have its name, nearest first, less any that
// an index shows to fail its predicates.
func (e evaluation) candidates(s *step, from *instance) []*instance {
	if s.axis != "child" || s.name == "" {
		return slices.DeleteFunc(e.axis(s.axis, from), func(i *instance) bool {
			return s.module != nil && i.schema.module != s.module || s.name != "" && i.schema.name != s.name
		})
	}
	n := from.schema.child(s.module, s.name)
	if n == nil {
		return nil
	}
	all := e.instances(from, n)
	fewest := all
	for _, j := range s.joins {
		if len(fewest) <= worthKeeping {
			break
		}
		switch wanted := e.eval(j.wanted, focus{at: from}).nodes.all; len(wanted) {
		case 0:
			return nil
		case 1:
			if found := e.index(j.key, from, all)[e.textOf(wanted[0])]; len(found) < len(fewest) {
				fewest = found
			}
		}
	}
	return fewest
}

// index groups the items of a list by the values that key has for them.
func (e evaluation) index(key *term, holder *instance, items []*instance) map[string][]*instance {
	index := e.indexes[site{key, holder}]
	if index != nil {
		return index
	}
	index = make(map[string][]*instance, len(items))
	for _, item := range items {
		for _, value := range e.eval(key, focus{at: item}).nodes.all {
			text := e.textOf(value)
			if known := index[text]; known == nil || known[len(known)-1] != item {
				index[text] = append(known, item)
			}
		}
	}
	e.indexes[site{key, holder}] = index
	return index
}

func (e evaluation) axis(axis string, from *instance) (nodes []*instance) {
	if axis == "self" || strings.HasSuffix(axis, "-or-self") || axis == "text" && from.schema.valueType != nil {
		nodes = append(nodes, from)
	}
	switch axis {
	case "child":
		nodes = e.children(from)
	case "descendant", "descendant-or-self":
		for _, child := range e.children(from) {
			nodes = append(nodes, e.axis("descendant-or-self", child)...)
		}
	case "parent", "ancestor", "ancestor-or-self":
		for above := from.parent; above != nil && (axis != "parent" || nodes == nil); above = above.parent {
			nodes = append(nodes, above)
		}
	case "following-sibling", "preceding-sibling":
		if from.parent != nil {
			nodes = slices.DeleteFunc(e.children(from.parent), func(sibling *instance) bool {
				order := documentOrder(sibling, from)
				return order == 0 || (order < 0) == (axis == "following-sibling")
			})
		}
		if axis == "preceding-sibling" {
			slices.Reverse(nodes)
		}
	}
	e.spend(len(nodes))
	return nodes
}

func (e evaluation) filter(nodes []*instance, predicates []*term) []*instance {
	for _, predicate := range predicates {
		var kept []*instance
		for i, at := range nodes {
			r := e.eval(predicate, focus{at, i + 1, len(nodes)})
			if r.kind == numberKind && r.number == float64(i+1) || r.kind != numberKind && r.holds() {
				kept = append(kept, at)
			}
		}
		nodes = kept
	}
	return nodes
}

func (d *document) inOrder(nodes []*instance) []*instance {
	d.spend(len(nodes))
	slices.SortFunc(nodes, documentOrder)
	return slices.CompactFunc(nodes, func(a, b *instance) bool { return documentOrder(a, b) == 0 })
}

func documentOrder(a, b *instance) int {
	switch {
	case a == b:
		return 0
	case a.depth > b.depth:
		return cmp.Or(documentOrder(a.parent, b), 1)
	case a.depth < b.depth:
		return cmp.Or(documentOrder(a, b.parent), -1)
	}
	return cmp.Or(documentOrder(a.parent, b.parent), cmp.Compare(a.schema.index, b.schema.index), cmp.Compare(a.position, b.position))
}

// withText returns the nodes of a set that have a string value.
func (d *document) withText(set *nodeSet, text string) []*instance {
	if len(set.all) <= worthKeeping {
		return slices.DeleteFunc(slices.Clone(set.all), func(i *instance) bool { return d.textOf(i) != text })
	}
	if set.byText == nil {
		set.byText = make(map[string][]*instance, len(set.all))
		for _, i := range set.all {
			own := d.textOf(i)
			set.byText[own] = append(set.byText[own], i)
		}
	}
	return set.byText[text]
}

// compare follows XPath 1.0, section 3.4: nodes compare as any one of them does.
func (e evaluation) compare(op string, a, b result) bool {
	switch {
	case a.kind == nodesKind && b.kind == boolKind:
		a = boolResult(a.holds())
	case b.kind == nodesKind && a.kind == boolKind:
		b = boolResult(b.holds())
	case a.kind == nodesKind && b.kind == nodesKind && op == "=":
		if len(a.nodes.all) > len(b.nodes.all) {
			a, b = b, a
		}
		return slices.ContainsFunc(a.nodes.all, func(i *instance) bool { return len(e.withText(b.nodes, e.textOf(i))) > 0 })
	case a.kind == nodesKind:
		return slices.ContainsFunc(a.nodes.all, func(i *instance) bool { return e.compare(op, stringResult(e.textOf(i)), e.asValueOf(i, b)) })
	case b.kind == nodesKind:
		return slices.ContainsFunc(b.nodes.all, func(i *instance) bool { return e.compare(op, e.asValueOf(i, a), stringResult(e.textOf(i))) })
	}
	switch op {
	case "<":
		return e.number(a) < e.number(b)
	case "<=":
		return e.number(a) <= e.number(b)
	case ">":
		return e.number(a) > e.number(b)
	case ">=":
		return e.number(a) >= e.number(b)
	}
	switch max(a.kind, b.kind) {
	case boolKind:
		return (a.holds() == b.holds()) == (op == "=")
	case numberKind:
		return (e.number(a) == e.number(b)) == (op == "=")
	}
	return (a.text == b.text) == (op == "=")
}

// asValueOf respells a string that names an identity, with the prefixes of the module, as a node
// that may hold one would have it.
func (e evaluation) asValueOf(i *instance, r result) result {
	if t := i.schema.valueType; r.kind == stringKind && t != nil && t.admits("identityref") {
		if id := (literal{text: r.text, module: e.source.moduleOf}).identity(); id != nil {
			return stringResult(id.name)
		}
	}
	return r
}

func (r result) holds() bool {
	switch r.kind {
	case nodesKind:
		return len(r.nodes.all) > 0
	case stringKind:
		return r.text != ""
	case numberKind:
		return r.number != 0 && !math.IsNaN(r.number)
	}
	return r.truth
}

func (d *document) string(r result) string {
	switch {
	case r.kind == nodesKind && r.holds():
		return d.textOf(r.nodes.all[0])
	case r.kind == boolKind:
		return strconv.FormatBool(r.truth)
	case r.kind != numberKind:
		return r.text
	case math.IsInf(r.number, 1):
		return "Infinity"
	case math.IsInf(r.number, -1):
		return "-Infinity"
	case r.number == 0:
		return "0"
	}
	return strconv.FormatFloat(r.number, 'f', -1, 64)
}

func (d *document) number(r result) float64 {
	switch {
	case r.kind == numberKind:
		return r.number
	case r.kind == boolKind && r.truth:
		return 1
	case r.kind == boolKind:
		return 0
	}
	text := strings.Trim(d.string(r), xmlSpace)
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || strings.Trim(text, "-.0123456789") != "" {
		return math.NaN()
	}
	return number
}
