package routing

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// ErrBodyTooLarge means that a request may have a code in the part of its body that was not searched.
var ErrBodyTooLarge = fmt.Errorf("the request has no code in its head or the first %d MiB of its body, and the rest is not searched", limits.SearchedBodyBytes>>20)

// nobody is the number in a worker-issued code that holds none.
const nobody = limits.WorkerNumber + 1

// kind is a compiled api.PoolCode.
type kind struct {
	name     string
	external bool
	salt     uint64
	field    field
	places   []place
	matcher
}

// matcher spares the usual pattern, a fixed prefix, the cost of a regular expression.
type matcher struct {
	prefix  string
	pattern *regexp.Regexp
}

func compileMatch(pattern string) (m matcher, err error) {
	if prefix, anchored := strings.CutPrefix(pattern, "^"); (anchored || pattern == "") && regexp.QuoteMeta(prefix) == prefix {
		return matcher{prefix: prefix}, nil
	}
	m.pattern, err = regexp.Compile(pattern)
	return m, err
}

func (m *matcher) accepts(value string) bool {
	return value != "" && strings.HasPrefix(value, m.prefix) && (m.pattern == nil || m.pattern.MatchString(value))
}

func compileKind(code *api.PoolCode, salt uint64) (k kind, err error) {
	k = kind{name: code.Name, external: code.Issuer == api.PoolCode_external, salt: salt, field: fieldOf(code)}
	k.places = make([]place, len(code.From))
	for i, text := range code.From {
		if k.places[i], err = parsePlace(text); err != nil {
			return k, err
		}
	}
	k.matcher, err = compileMatch(code.Match)
	return k, err
}

// code is one value, reduced to what routing needs.
type code struct {
	key uint64
	// number is a slot if the code is external, and otherwise a worker.
	number   uint32
	kind     uint8
	external bool
}

func (k *kind) reduce(c *code, index int, value string) {
	hash := xxhash.Sum64String(value)
	number, ok := k.field.read(value)
	switch {
	case k.external && ok:
		number %= limits.PoolSlots
	case k.external:
		number = hash % limits.PoolSlots
	case !ok || number > nobody:
		number = nobody
	}
	c.key, c.number, c.kind, c.external = hash^k.salt, uint32(number), uint8(index), k.external
}

// Codes is the codes of one request, highest priority first.
type Codes struct {
	// Initial marks the first request of a flow.
	Initial bool

	kinds []kind
	count int
	list  [limits.PoolCodes]code
}

// Empty reports whether the request has no code.
func (c *Codes) Empty() bool { return c.count == 0 }

// Find fills c from a request.
func (l *Layout) Find(c *Codes, r *Request) error {
	c.kinds, c.count, c.Initial = l.kinds, 0, false
	for i := range l.kinds {
		k := &l.kinds[i]
		for j := range k.places {
			if value := k.places[j].find(r); k.accepts(value) {
				k.reduce(&c.list[c.count], i, value)
				c.count++
				break
			}
		}
	}
	for _, initial := range l.Spec.Initial {
		prefix, open := strings.CutSuffix(initial.Path, "*")
		if (r.Path == prefix || open && strings.HasPrefix(r.Path, prefix)) && (initial.Method == "" || initial.Method == r.Method) {
			c.Initial = true
		}
	}
	if c.count == 0 && r.Cut && l.searches(r) {
		return ErrBodyTooLarge
	}
	return nil
}

// Value is a code under the name that the pool gives it.
type Value struct{ Name, Value string }

// Take fills c from codes that the caller has at hand. An empty value is no code.
func (l *Layout) Take(c *Codes, values []Value) error {
	c.kinds, c.count = l.kinds, 0
	named := 0
	for i := 0; i < len(l.kinds) && named < len(values); i++ {
		k, taken := &l.kinds[i], false
		for j := range values {
			if values[j].Name != k.name {
				continue
			}
			named++
			if value := strings.TrimSpace(values[j].Value); !taken && k.accepts(value) {
				k.reduce(&c.list[c.count], i, value)
				c.count, taken = c.count+1, true
			}
		}
	}
	if named < len(values) {
		return fmt.Errorf("a code was given under a name that %s does not have; it has %s", l.Spec.Name, l.codeNames())
	}
	return nil
}

func (l *Layout) codeNames() string {
	if len(l.kinds) == 0 {
		return "none"
	}
	names := make([]string, len(l.kinds))
	for i, k := range l.kinds {
		names[i] = k.name
	}
	return strings.Join(names, ", ")
}
