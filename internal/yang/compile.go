package yang

import (
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// Compile makes a schema of modules and their submodules, which must include all that they import.
// It fails, naming the file and the line, if one is not valid or uses what cannot be enforced.
func Compile(files []*api.SchemaModule) (schema *Schema, err error) {
	defer catch(&err)
	c := &compiler{
		Schema:     &Schema{root: &node{config: true}, modules: map[string]*module{}, byNamespace: map[string]*module{}},
		identities: map[*statement]*identity{},
		features:   map[*statement]bool{}, patterns: map[string]*regexp.Regexp{}, open: map[*statement]bool{},
	}
	if err := c.readSources(files); err != nil {
		return nil, err
	}
	for _, src := range c.sources {
		c.link(src)
	}
	for _, src := range c.sources {
		c.declare(src)
	}
	for _, src := range c.sources {
		c.expand(c.root, src.top, src.module)
	}
	c.augmentAll()
	for _, src := range c.sources {
		for deviation := range src.top.all("deviation") {
			c.deviate(deviation)
		}
	}
	c.arrange(c.root)
	c.finish(c.root)
	return c.Schema, nil
}

type compiler struct {
	*Schema
	sources    []*source
	features   map[*statement]bool
	patterns   map[string]*regexp.Regexp
	identities map[*statement]*identity
	// open are the definitions that are being worked out.
	open               map[*statement]bool
	steps, patternSize int
}

// enter starts work on a definition, which must not lead back to itself, and returns what ends it.
func (c *compiler) enter(s *statement) (leave func()) {
	switch {
	case c.open[s]:
		s.fail("%s %s refers to itself", s.keyword, s.arg)
	case len(c.open) > limits.SchemaDepth:
		s.fail("definitions nest more than %d deep, which is the limit", limits.SchemaDepth)
	}
	c.spend(s, 1)
	c.open[s] = true
	return func() { delete(c.open, s) }
}

func (c *compiler) spend(s *statement, steps int) {
	if c.steps += steps; c.steps > limits.SchemaSteps {
		s.fail("the modules expand to more than %d nodes and types, which is the limit", limits.SchemaSteps)
	}
}

func (c *compiler) readSources(files []*api.SchemaModule) error {
	size := 0
	for _, file := range files {
		if size += len(file.Text); size > limits.SchemaBytes {
			return api.Errorf(api.Error_too_large, "a store's modules take at most %d MiB", limits.SchemaBytes>>20)
		}
		src, err := parse(file)
		if err != nil {
			return err
		}
		c.sources = append(c.sources, src)
	}
	slices.SortStableFunc(c.sources, func(a, b *source) int { return strings.Compare(a.Name, b.Name) })
	builtin := Builtin()
	for i, src := range c.sources {
		switch other := c.byNamespace[src.Namespace]; {
		case i > 0 && c.sources[i-1].Name == src.Name:
			src.top.fail("module %s is in %s too; a store has one revision of each", src.Name, c.sources[i-1].File)
		case src.Name == builtin.Name || src.Namespace == builtin.Namespace:
			src.top.fail("the name and the namespace of %s are Muster's own", builtin.Name)
		case other != nil:
			src.top.fail("module %s has the namespace of module %s", src.Name, other.Name)
		case src.BelongsTo == "" && src.Namespace == "":
			src.top.fail("module %s has an empty namespace", src.Name)
		case src.BelongsTo == "":
			src.module = &module{src.SchemaModule, map[definition]*statement{}, map[string]*identity{}}
			c.modules[src.Name], c.byNamespace[src.Namespace] = src.module, src.module
		}
		c.described = append(c.described, src.SchemaModule)
	}
	return nil
}

// link joins a source to those that it names, and lists what it defines.
func (c *compiler) link(src *source) {
	if src.BelongsTo != "" {
		if src.module = c.modules[src.BelongsTo]; src.module == nil {
			src.top.fail("submodule %s belongs to module %s, which the store would not have", src.Name, src.BelongsTo)
		}
	}
	src.prefixes[src.Prefix] = src.module
	for _, s := range src.top.subs {
		switch s.keyword {
		case "import":
			prefix := s.need("prefix")
			if src.prefixes[prefix.arg] != nil {
				prefix.fail("the prefix %s is used twice", prefix.arg)
			}
			src.prefixes[prefix.arg] = c.required(s, "").module
		case "include":
			c.required(s, src.module.Name)
		case "typedef", "grouping", "identity", "feature", "extension":
			define(src.module.definitions, s)
		}
	}
}

// required returns what an import or an include names.
func (c *compiler) required(s *statement, belongsTo string) *source {
	i, found := slices.BinarySearchFunc(c.sources, s.arg, func(src *source, name string) int { return strings.Compare(src.Name, name) })
	if !found || c.sources[i].BelongsTo != belongsTo {
		s.fail("module %s %ss %s, which the store would not have", s.source.Name, s.keyword, s.arg)
	}
	src := c.sources[i]
	if date := s.sub("revision-date"); date != nil && date.arg != src.Revision {
		s.fail("module %s %ss revision %s of %s, but the store would have revision %s", s.source.Name, s.keyword, date.arg, s.arg, src.Revision)
	}
	return src
}

// declare works out a source's features and identities.
func (c *compiler) declare(src *source) {
	for _, name := range src.DisabledFeatures {
		if src.module.definitions[definition{"feature", name}] == nil {
			src.top.fail("module %s has no feature %s to turn off", src.Name, quote(name))
		}
	}
	for feature := range src.top.all("feature") {
		if c.featureOn(feature) {
			src.module.Features = append(src.module.Features, feature.arg)
		}
	}
	for s := range src.top.all("identity") {
		if c.enabled(s) {
			c.identity(s)
		}
	}
	checkExtensions(src.top)
}

// checkExtensions lets pass those that leave data as valid as it was (RFC 7950, section 6.3.1).
func checkExtensions(s *statement) {
	if strings.Contains(s.keyword, ":") {
		if extension := s.lookup("extension", s.keyword); extension.arg == "mount-point" {
			s.refuse("a schema mount point")
		}
	}
	for _, sub := range s.subs {
		checkExtensions(sub)
	}
}

// identity returns an identity with all that it derives from. One whose feature is off can be a
// base, but not a value.
func (c *compiler) identity(s *statement) *identity {
	m := s.source.module
	if known := c.identities[s]; known != nil {
		return known
	}
	defer c.enter(s)()
	id := &identity{name: m.Name + ":" + s.arg}
	for base := range s.all("base") {
		direct := c.identity(base.lookup("identity", base.arg))
		id.bases = append(append(id.bases, direct), direct.bases...)
		c.spend(s, len(direct.bases))
	}
	if c.identities[s] = id; c.enabled(s) {
		m.identities[s.arg] = id
	}
	return id
}

func (c *compiler) featureOn(feature *statement) bool {
	on, known := c.features[feature]
	if !known {
		defer c.enter(feature)()
		on = c.enabled(feature) && !slices.Contains(feature.source.module.DisabledFeatures, feature.arg)
		c.features[feature] = on
	}
	return on
}

// enabled reports whether every if-feature of a statement holds.
func (c *compiler) enabled(s *statement) bool {
	on := true
	for condition := range s.all("if-feature") {
		spaced := strings.ReplaceAll(strings.ReplaceAll(condition.arg, "(", " ( "), ")", " ) ")
		f := featureReader{c, condition, strings.Fields(spaced)}
		if len(condition.arg) > limits.SchemaExpressionBytes {
			f.fail()
		}
		if on = f.anyOf() && on; len(f.words) > 0 {
			f.fail()
		}
	}
	return on
}

// featureReader evaluates an if-feature as it reads it.
type featureReader struct {
	c     *compiler
	s     *statement
	words []string
}

func (f *featureReader) fail() { f.s.fail("cannot read if-feature %s", quote(f.s.arg)) }

func (f *featureReader) take(word string) bool {
	found := len(f.words) > 0 && f.words[0] == word
	if found {
		f.words = f.words[1:]
	}
	return found
}

func (f *featureReader) anyOf() bool {
	on := f.allOf()
	for f.take("or") {
		on = f.allOf() || on
	}
	return on
}

func (f *featureReader) allOf() bool {
	on := f.factor()
	for f.take("and") {
		on = f.factor() && on
	}
	return on
}

func (f *featureReader) factor() bool {
	switch {
	case f.take("not"):
		return !f.factor()
	case f.take("("):
		on := f.anyOf()
		if !f.take(")") {
			f.fail()
		}
		return on
	case len(f.words) == 0:
		f.fail()
	}
	name := f.words[0]
	f.words = f.words[1:]
	return f.c.featureOn(f.s.lookup("feature", name))
}
