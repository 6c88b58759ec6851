package yang

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// valueType is the type of one leaf, with every restriction that it has or inherits.
type valueType struct {
	// builtin is the type that it derives from, and name the one by which the leaf knows it.
	builtin, name string
	// bounds are the range of a number, or the lengths of a string or a binary.
	bounds   []interval
	bounded  *statement
	digits   int
	patterns []pattern
	// names are the values of an enumeration or the positions of bits, and listed and offered
	// those whose features are on.
	names   map[string]int64
	listed  []string
	offered map[string]bool
	bases   []*identity
	// members are those of a union, or the one type of a leafref's target.
	members []*valueType
	path    *expression
	// required is whether a leafref needs its instance, and refers whether any such is in the type.
	required, refers bool
	fallback         *statement
	canonical        func(string) string
}

type pattern struct {
	*regexp.Regexp
	defined *statement
	invert  bool
}

// number is any integer of 64 bits, signed or not. A decimal is scaled to one.
type number struct {
	negative bool
	size     uint64
}

func (a number) compare(b number) int {
	switch {
	case a.negative && b.negative:
		return cmp.Compare(b.size, a.size)
	case a.negative:
		return -1
	case b.negative:
		return 1
	}
	return cmp.Compare(a.size, b.size)
}

type interval struct{ low, high number }

func (t *valueType) within(low, high number) bool {
	return slices.ContainsFunc(t.bounds, func(i interval) bool { return i.low.compare(low) <= 0 && high.compare(i.high) <= 0 })
}

// admits reports whether a value of the type can be one of a built-in type.
func (t *valueType) admits(builtin string) bool {
	return t.builtin == builtin || slices.ContainsFunc(t.members, func(m *valueType) bool { return m.admits(builtin) })
}

func (c *compiler) typeOfLeaf(n *node) *valueType {
	if n.valueType == nil {
		s := cmp.Or(n.property("type"), n.defined.need("type"))
		if n.resolving {
			s.fail("the leafref of %s leads back to itself", n.name)
		}
		n.resolving = true
		t := c.typeOf(s, n)
		c.bind(t, n)
		n.valueType = t
	}
	return n.valueType
}

// typeOf compiles a type statement for the leaf that uses it.
func (c *compiler) typeOf(s *statement, user *node) *valueType {
	c.spend(s, 1)
	t := builtinType(s.arg)
	derived := t == nil
	if derived {
		typedef := s.lookup("typedef", s.arg)
		leave := c.enter(typedef)
		t = c.typeOf(typedef.need("type"), user)
		leave()
		t.name, t.fallback = typedef.arg, cmp.Or(typedef.sub("default"), t.fallback)
		if canonical := canonicalForm(typedef.source.module.Name, typedef.arg); canonical != nil {
			t.canonical = canonical
		}
	}
	restrictions, essentials := restrictionsOf(t.builtin)
	if !derived {
		restrictions = append(restrictions, essentials...)
		for _, keyword := range essentials {
			s.need(keyword)
		}
	}
	for _, sub := range s.subs {
		if !slices.Contains(restrictions, sub.keyword) && !strings.Contains(sub.keyword, ":") {
			sub.fail("type %s cannot be restricted by %s here", s.arg, sub.keyword)
		}
	}
	c.restrict(t, s, user)
	return t
}

// restrictionsOf returns what any use of a type may have, and what the built-in one must.
func restrictionsOf(builtin string) (restrictions, essentials []string) {
	switch builtin {
	case "string":
		return []string{"length", "pattern"}, nil
	case "binary":
		return []string{"length"}, nil
	case "boolean", "empty":
		return nil, nil
	case "decimal64":
		return []string{"range"}, []string{"fraction-digits"}
	case "enumeration":
		return []string{"enum"}, []string{"enum"}
	case "bits":
		return []string{"bit"}, []string{"bit"}
	case "identityref":
		return nil, []string{"base"}
	case "union":
		return nil, []string{"type"}
	case "leafref":
		return []string{"require-instance"}, []string{"path"}
	case "instance-identifier":
		return []string{"require-instance"}, nil
	}
	return []string{"range"}, nil
}

func builtinType(name string) *valueType {
	t := &valueType{builtin: name, name: name}
	switch name {
	case "int8", "int16", "int32", "int64", "decimal64":
		bits, _ := strconv.Atoi(strings.TrimLeft(name, "intdecmal"))
		t.bounds = []interval{{number{true, 1 << (bits - 1)}, number{size: 1<<(bits-1) - 1}}}
	case "uint8", "uint16", "uint32", "uint64":
		bits, _ := strconv.Atoi(strings.TrimPrefix(name, "uint"))
		t.bounds = []interval{{high: number{size: math.MaxUint64 >> (64 - bits)}}}
	case "string", "binary":
		t.bounds = []interval{{high: number{size: math.MaxUint64}}}
	case "leafref":
		t.required = true
	case "boolean", "empty", "enumeration", "bits", "identityref", "union", "instance-identifier":
	default:
		return nil
	}
	return t
}

func (c *compiler) restrict(t *valueType, s *statement, user *node) {
	if t.builtin == "instance-identifier" {
		user.defined.refuse("the type instance-identifier for " + user.name)
	}
	if digits := s.sub("fraction-digits"); digits != nil {
		if t.digits, _ = strconv.Atoi(digits.arg); t.digits < 1 || t.digits > 18 {
			digits.fail("fraction-digits is from 1 to 18, not %s", quote(digits.arg))
		}
	}
	for _, sub := range s.subs {
		switch sub.keyword {
		case "range", "length":
			t.bounds, t.bounded = t.narrowed(sub), sub
		case "pattern":
			t.patterns = append(t.patterns, pattern{c.pattern(sub, sub.arg), sub, sub.sub("modifier") != nil})
		case "base":
			t.bases = append(t.bases, c.identity(sub.lookup("identity", sub.arg)))
		case "type":
			t.members = append(t.members, c.typeOf(sub, user))
		case "path":
			t.path = c.expression(sub, user.module)
		case "require-instance":
			t.required = sub.arg == "true"
		}
	}
	if s.sub("enum") != nil {
		c.restrictNames(t, s, "enum", "value")
	} else if s.sub("bit") != nil {
		c.restrictNames(t, s, "bit", "position")
	}
}

// narrowed reads a range or a length, which must lie within the type's own.
func (t *valueType) narrowed(s *statement) (bounds []interval) {
	bound := func(text string) number {
		switch text = strings.TrimSpace(text); text {
		case "min":
			return t.bounds[0].low
		case "max":
			return t.bounds[len(t.bounds)-1].high
		}
		n, ok := parseNumber(text, t.digits)
		if !ok {
			s.fail("%s is not a bound for type %s", quote(text), t.name)
		}
		return n
	}
	for part := range strings.SplitSeq(s.arg, "|") {
		low, high, isRange := strings.Cut(part, "..")
		if !isRange {
			high = low
		}
		i := interval{bound(low), bound(high)}
		if i.low.compare(i.high) > 0 || !t.within(i.low, i.high) || bounds != nil && bounds[len(bounds)-1].high.compare(i.low) >= 0 {
			s.fail("%s %s must ascend, and lie within that of type %s", s.keyword, quote(s.arg), t.name)
		}
		bounds = append(bounds, i)
	}
	return bounds
}

// restrictNames numbers the names of an enumeration or of bits, or keeps some of those it inherits.
func (c *compiler) restrictNames(t *valueType, s *statement, keyword, numbering string) {
	inherited, names := t.names, map[string]int64{}
	next := int64(0)
	t.listed = nil
	for item := range s.all(keyword) {
		c.spend(item, 1)
		value, known := inherited[item.arg]
		if _, repeated := names[item.arg]; repeated || inherited != nil && !known {
			item.fail("%s %s is given twice, or is not in type %s", keyword, quote(item.arg), t.name)
		}
		if given := item.sub(numbering); given != nil && !known {
			var err error
			if value, err = strconv.ParseInt(given.arg, 10, 64); err != nil {
				given.fail("%s is not a whole number", quote(given.arg))
			}
		} else if !known {
			value = next
		}
		if len(names) == 0 || value >= next {
			next = value + 1
		}
		if names[item.arg] = value; c.enabled(item) {
			t.listed = append(t.listed, item.arg)
		}
	}
	t.names, t.offered = names, make(map[string]bool, len(t.listed))
	for _, name := range t.listed {
		t.offered[name] = true
	}
}

// bind gives each leafref in a type the type of its target.
func (c *compiler) bind(t *valueType, user *node) {
	for _, member := range t.members {
		c.bind(member, user)
		t.refers = t.refers || member.refers
	}
	if t.path == nil {
		return
	}
	target := t.path.target(c.root, user)
	switch {
	case target == nil || target.kind != leaf && target.kind != leafList:
		t.path.defined.fail("the path %s of %s does not lead to a leaf", quote(t.path.defined.arg), user.name)
	case t.required && user.config && !target.config:
		t.path.defined.fail("the path %s of %s leads from configuration to state", quote(t.path.defined.arg), user.name)
	}
	t.members, t.refers = []*valueType{c.typeOfLeaf(target)}, t.required
	c.spend(t.path.defined, t.size())
}

// size counts the types that a value may have to be tried against.
func (t *valueType) size() int {
	size := 1
	for _, member := range t.members {
		size += member.size()
	}
	return size
}
