package netconf

import (
	"iter"
	"slices"

	"github.com/beevik/etree"

	"github.com/muster-fleet/muster/internal/limits"
)

// view is XML that can be filtered before it is written: a store's data, or the server's own.
type view[E any] interface {
	Name() string
	Namespace() string
	IsKey() bool
	IsLeaf() bool
	Matches(*etree.Element) bool
	Children() iter.Seq[E]
	AppendXML([]byte) []byte
	AppendStart([]byte) []byte
	AppendEnd([]byte) []byte
}

// filter is one node of a subtree filter (RFC 6241, section 6). A nil one selects everything.
type filter struct {
	source    *etree.Element
	namespace string
	// matches are the content match nodes below it, and others the rest.
	matches, others []*filter
	// attributed asks for an attribute, which no data has.
	attributed bool
}

// readFilter takes a <filter>, or nil.
func readFilter(el *etree.Element) (*filter, error) {
	if el == nil {
		return nil, nil
	}
	if kind := el.SelectAttrValue("type", "subtree"); kind != "subtree" {
		return nil, failure(badAttribute, "only subtree filters are supported, not %q", kind).about("filter", "type")
	}
	return newFilter(el), nil
}

func newFilter(el *etree.Element) *filter {
	f := &filter{source: el, namespace: el.NamespaceURI()}
	f.attributed = slices.ContainsFunc(el.Attr, func(a etree.Attr) bool { return a.Space != "xmlns" && a.FullKey() != "xmlns" })
	for child := range el.ChildElementsSeq() {
		if below := newFilter(child); below.isEmpty() && trimmed(child) != "" {
			f.matches = append(f.matches, below)
		} else {
			f.others = append(f.others, below)
		}
	}
	return f
}

func (f *filter) isEmpty() bool { return f.matches == nil && f.others == nil }

func (f *filter) names(name, namespace string) bool {
	return f.source.Tag == name && !f.attributed && (f.namespace == namespace || unqualified(f.namespace))
}

// appendSelected appends what f selects of the children of root.
func appendSelected[E view[E]](b []byte, root E, f *filter) ([]byte, error) {
	s := selection[E]{out: b}
	if f == nil {
		f = &filter{}
	} else if f.isEmpty() {
		return b, nil
	}
	if s.children(root, []*filter{f}); s.steps > limits.NetconfFilterSteps {
		return nil, failure(tooBig, "the filter takes over %d comparisons; select fewer entries by key, or the whole list", limits.NetconfFilterSteps)
	}
	return s.out, nil
}

type selection[E view[E]] struct {
	out   []byte
	steps int
}

// children appends the union of what filters, which all name parent, select below it. It reports
// whether that is anything; the keys that it appends regardless do not count.
func (s *selection[E]) children(parent E, filters []*filter) (selected bool) {
	filters = slices.DeleteFunc(filters, func(f *filter) bool { return !s.satisfies(parent, f) })
	if len(filters) == 0 {
		return false
	}
	all := slices.ContainsFunc(filters, func(f *filter) bool { return f.others == nil })
	var below []*filter
	for child := range parent.Children() {
		if s.steps > limits.NetconfFilterSteps {
			break
		}
		whole := all
		if below = below[:0]; !all {
			below, whole = s.naming(child, filters, below)
		}
		if selected = selected || whole; whole || child.IsKey() {
			s.out = child.AppendXML(s.out)
		} else if start := len(s.out); len(below) > 0 && !child.IsLeaf() {
			if s.out = child.AppendStart(s.out); s.children(child, below) {
				s.out, selected = child.AppendEnd(s.out), true
			} else {
				s.out = s.out[:start]
			}
		}
	}
	return selected
}

// naming appends the nodes just below filters that name child, unless one selects it whole.
func (s *selection[E]) naming(child E, filters, below []*filter) (_ []*filter, whole bool) {
	name, namespace := child.Name(), child.Namespace()
	for _, f := range filters {
		s.steps += len(f.matches) + len(f.others)
		for _, match := range f.matches {
			if match.names(name, namespace) && child.Matches(match.source) {
				return below, true
			}
		}
		for _, other := range f.others {
			if !other.names(name, namespace) {
				continue
			}
			if other.isEmpty() {
				return below, true
			}
			below = append(below, other)
		}
	}
	return below, false
}

// satisfies reports whether parent has a child for each of f's content matches.
func (s *selection[E]) satisfies(parent E, f *filter) bool {
	for _, match := range f.matches {
		found := false
		for child := range parent.Children() {
			if s.steps++; s.steps > limits.NetconfFilterSteps {
				return false
			}
			named := match.names(child.Name(), child.Namespace())
			// A key occurs once, so the search ends with it.
			if found = named && child.Matches(match.source); found || named && child.IsKey() {
				break
			}
		}
		if !found {
			return false
		}
	}
	return true
}
