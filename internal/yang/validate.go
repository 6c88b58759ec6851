package yang

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/configtree"
)

// Validate checks the constraints on a tree that Settle returned. What it shares with valid, an
// earlier tree that passed or else nil, is checked again only where an expression may look beyond it.
func (s *Schema) Validate(valid, tree *configtree.Node) error {
	c := checker{document: s.document(tree)}
	return c.run(valid)
}

// checker walks a document.
type checker struct {
	*document
	// displaced, if set, is told of each node that has a false when, and nothing else is checked.
	displaced func(configtree.Path, *condition)
	// latest is the node that is being checked.
	latest *instance
}

func (c *checker) run(valid *configtree.Node) (err error) {
	defer func() {
		if caught := recover(); caught == (outOfSteps{}) {
			err = problemf(resourceDenied, "the must, when and leafref expressions take too many steps on this much data").at(c.latest.path())
		} else if caught != nil {
			panic(caught)
		}
	}()
	return c.within(c.root, c.root.schema, valid)
}

// within checks the children of a container, a list or a case. valid is what at was, or nil.
func (c *checker) within(at *instance, parent *node, valid *configtree.Node) error {
	for _, n := range parent.children {
		var err error
		switch c.latest = at; {
		case !n.config || c.displaced != nil && !n.conditional:
		case n.kind == choice:
			err = c.choice(at, n, valid)
		default:
			err = c.member(at, n, n.in(valid))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) choice(at *instance, n *node, valid *configtree.Node) error {
	if chosen := cmp.Or(n.chosen(at.value), n.defaultCase); chosen != nil {
		return c.within(at, chosen, valid)
	}
	if n.mandatory && c.displaced == nil && c.falseWhen(at, n) == nil {
		names := make([]string, len(n.children))
		for i, option := range n.children {
			names[i] = option.name
		}
		return problemf(dataMissing, "the choice %s needs one of its cases: %s", n.name, strings.Join(names, ", ")).
			tagged("missing-choice").about(n.name).at(at.path())
	}
	return nil
}

func (c *checker) member(holder *instance, n *node, valid *configtree.Node) error {
	value := n.in(holder.value)
	if value == nil && (!n.demands || c.displaced != nil) || value != nil && value == valid && !n.reaches {
		return nil
	}
	switch when := c.falseWhen(holder, n); {
	case when != nil && value == nil:
		return nil
	case when != nil && c.displaced != nil:
		c.displaced(under(holder.path(), n.member), when)
		return nil
	case when != nil:
		return whenIsFalse(under(holder.path(), n.member), when)
	}
	if problem := n.checkCount(value); problem != nil && c.displaced == nil {
		return problem.at(under(holder.path(), n.member))
	}
	for at, was := range c.toCheck(holder, n, valid) {
		if err := c.instance(at, was); err != nil {
			return err
		}
	}
	if n.uniques == nil || c.displaced != nil {
		return nil
	}
	return c.unique(c.instances(holder, n), n)
}

func whenIsFalse(path configtree.Path, when *condition) error {
	return problemf(unknownElement, "it is allowed only when %s", oneLine(when.defined.arg)).about(path[len(path)-1].Name).at(path)
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func (n *node) checkCount(value *configtree.Node) *problem {
	count := 0
	if value != nil {
		count = value.Len()
	}
	switch {
	case n.mandatory && value == nil:
		return problemf(dataMissing, "it is mandatory")
	case count < n.minElements:
		return problemf(operationFailed, "it needs at least %d items, and has %d", n.minElements, count).tagged("too-few-elements")
	case n.keys != nil && count > n.maxElements:
		return problemf(operationFailed, "it takes at most %d items, and has %d", n.maxElements, count).tagged("too-many-elements")
	}
	return nil
}

// toCheck yields the instances of a node that may be wrong, each with its valid past or nil.
func (c *checker) toCheck(holder *instance, n *node, valid *configtree.Node) iter.Seq2[*instance, *configtree.Node] {
	return func(yield func(*instance, *configtree.Node) bool) {
		value := n.in(holder.value)
		switch {
		case n.kind == container || n.reaches:
			for _, at := range c.instances(holder, n) {
				was := valid
				if n.kind != container {
					if was = nil; value == valid {
						was = at.value
					}
				}
				if !yield(at, was) {
					return
				}
			}
		case n.kind == list && value != nil:
			for item, was := range changedItems(valid, value) {
				if !yield(holder.child(n, item, 0), was) {
					return
				}
			}
		}
	}
}

// changedItems yields the items of a keyed list that differ from those of before, which may be
// nil, each with what it was or nil.
func changedItems(before, after *configtree.Node) iter.Seq2[*configtree.Node, *configtree.Node] {
	return func(yield func(*configtree.Node, *configtree.Node) bool) {
		if before == nil {
			after.Items()(func(item *configtree.Node) bool { return yield(item, nil) })
			return
		}
		var previous *configtree.Node
		for change := range configtree.Diff(before, after) {
			item := after.Get(change.Path[:1])
			if item != nil && item != previous && !yield(item, before.Get(change.Path[:1])) {
				return
			}
			previous = item
		}
	}
}

func (c *checker) instance(at *instance, valid *configtree.Node) error {
	n := at.schema
	if c.latest = at; c.displaced == nil {
		if t := n.valueType; t != nil && t.refers && !c.resolves(t, at) {
			return problemf(dataMissing, "it refers to %s, which is not in %s", quote(at.value.Text()), t.paths()).
				tagged("instance-required").at(at.path())
		}
		for _, must := range n.musts {
			if !c.evaluate(must.expression, at).holds() {
				return problemf(operationFailed, "it must satisfy %s", oneLine(must.defined.arg)).
					tagged("must-violation").worded(must.defined).at(at.path())
			}
		}
	}
	return c.within(at, n, valid)
}

// resolves reports whether a leaf's value fits a type and has any instance that the type requires.
func (c *checker) resolves(t *valueType, at *instance) bool {
	switch {
	case !t.refers:
		v, _ := c.literalOf(at.value, at.schema)
		_, problem := t.parse(v)
		return problem == nil
	case t.path != nil:
		return len(c.targets(t, at)) > 0
	}
	return slices.ContainsFunc(t.members, func(member *valueType) bool { return c.resolves(member, at) })
}

func (t *valueType) paths() string {
	if t.path != nil {
		return oneLine(t.path.defined.arg)
	}
	var paths []string
	for _, member := range t.members {
		if member.refers {
			paths = append(paths, member.paths())
		}
	}
	return strings.Join(paths, " or ")
}

func (c *checker) unique(items []*instance, n *node) error {
	for _, leaves := range n.uniques {
		seen := make(map[string]*instance, len(items))
		for _, item := range items {
			values, complete := "", true
			for _, l := range leaves {
				if found := c.below(item, l); found != nil {
					values += strconv.Quote(found.value.Text())
				} else {
					complete = false
				}
			}
			if other := seen[values]; complete && other != nil {
				names := make([]string, len(leaves))
				for i, l := range leaves {
					names[i] = l.name
				}
				return problemf(operationFailed, "it has the same %s as %s", strings.Join(names, " and "), other.path()).
					tagged("data-not-unique").at(item.path())
			} else if complete {
				seen[values] = item
			}
		}
	}
	return nil
}

// below returns the one instance of a node in an item, or nil.
func (c *checker) below(item *instance, n *node) *instance {
	holder := item
	if n.holder != item.schema {
		holder = c.below(item, n.holder)
	}
	if holder == nil || len(c.instances(holder, n)) == 0 {
		return nil
	}
	return c.instances(holder, n)[0]
}
