package yang

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	goyang "github.com/openconfig/goyang/pkg/yang"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// source is the text of one module or submodule.
type source struct {
	*api.SchemaModule
	top      *statement
	module   *module
	prefixes map[string]*module
}

type statement struct {
	keyword, arg string
	subs         []*statement
	parent       *statement
	source       *source
	parsed       *goyang.Statement
	// definitions are the typedefs and groupings among subs.
	definitions map[definition]*statement
}

// moduleError carries a fault in a module from wherever it is found up to catch.
type moduleError struct{ error }

func (s *statement) fail(format string, args ...any) {
	panic(moduleError{api.Errorf(api.Error_invalid, "%s: %s", s.parsed.Location(), fmt.Sprintf(format, args...))})
}

// refuse is for what is valid YANG.
func (s *statement) refuse(what string) {
	s.fail("module %s uses %s, which Muster cannot enforce", s.source.Name, what)
}

func catch(err *error) {
	switch caught := recover().(type) {
	case nil:
	case moduleError:
		*err = caught.error
	default:
		panic(caught)
	}
}

func (s *statement) all(keyword string) iter.Seq[*statement] { return withKeyword(s.subs, keyword) }

func (s *statement) sub(keyword string) *statement { return first(s.subs, keyword) }

func (s *statement) need(keyword string) *statement {
	sub := s.sub(keyword)
	if sub == nil {
		s.fail("%s %s needs a %s statement", s.keyword, s.arg, keyword)
	}
	return sub
}

// argOr is the argument of a statement that may be nil.
func (s *statement) argOr(absent string) string {
	if s == nil {
		return absent
	}
	return s.arg
}

func withKeyword(statements []*statement, keyword string) iter.Seq[*statement] {
	return func(yield func(*statement) bool) {
		for _, s := range statements {
			if s.keyword == keyword && !yield(s) {
				return
			}
		}
	}
}

func first(statements []*statement, keyword string) *statement {
	for s := range withKeyword(statements, keyword) {
		return s
	}
	return nil
}

// resolve splits a name that may have a prefix. Without one, its module is local.
func (s *statement) resolve(name string, local *module) (*module, string) {
	prefix, rest, qualified := strings.Cut(name, ":")
	if !qualified {
		return local, name
	}
	m := s.source.prefixes[prefix]
	if m == nil {
		s.fail("no import has the prefix %s", quote(prefix))
	}
	return m, rest
}

// lookup finds the typedef, grouping, identity or feature that a name means here.
func (s *statement) lookup(keyword, name string) *statement {
	m, local := s.resolve(name, s.source.module)
	for scope := s.parent; m == s.source.module && scope.parent != nil; scope = scope.parent {
		if found := scope.definitions[definition{keyword, local}]; found != nil {
			return found
		}
	}
	found := m.definitions[definition{keyword, local}]
	if found == nil {
		s.fail("module %s has no %s %s", m.Name, keyword, quote(local))
	}
	return found
}

// Header returns the name of the module in a file, and the modules and submodules that it needs,
// each with the revision that it asks for, if any.
func Header(file *api.SchemaModule) (name string, needs map[string]string, err error) {
	defer catch(&err)
	src, err := parse(file)
	if err != nil {
		return "", nil, err
	}
	needs = map[string]string{}
	for _, s := range src.top.subs {
		if s.keyword == "import" || s.keyword == "include" {
			needs[s.arg] = s.sub("revision-date").argOr("")
		}
	}
	return src.Name, needs, nil
}

func parse(file *api.SchemaModule) (*source, error) {
	name := cmp.Or(file.File, "module")
	text := strings.ReplaceAll(strings.TrimPrefix(file.Text, "\ufeff"), "\r\n", "\n")
	switch {
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return nil, api.Errorf(api.Error_invalid, "%s is not UTF-8 text; save it as that", name)
	case strings.Count(text, "{") > limits.SchemaBlocks:
		return nil, api.Errorf(api.Error_too_large, "%s has more than %d blocks, which is the limit", name, limits.SchemaBlocks)
	}
	parsed, err := goyang.Parse(text, name)
	if err != nil {
		reason, _, _ := strings.Cut(err.Error(), "\n")
		return nil, api.Errorf(api.Error_invalid, "%s is not YANG: %s", name, reason)
	}
	if len(parsed) != 1 || parsed[0].Keyword != "module" && parsed[0].Keyword != "submodule" {
		return nil, api.Errorf(api.Error_invalid, "%s must hold one YANG module or submodule", name)
	}
	src := &source{prefixes: map[string]*module{}}
	src.top = src.read(parsed[0], nil, 0)
	src.SchemaModule = &api.SchemaModule{
		File: name, Text: text, DisabledFeatures: file.DisabledFeatures,
		Name: src.top.arg, YangVersion: src.top.sub("yang-version").argOr("1"),
	}
	for revision := range src.top.all("revision") {
		src.Revision = max(src.Revision, revision.arg)
	}
	if src.top.keyword == "module" {
		src.Namespace, src.Prefix = src.top.need("namespace").arg, src.top.need("prefix").arg
	} else {
		owner := src.top.need("belongs-to")
		src.BelongsTo, src.Prefix = owner.arg, owner.need("prefix").arg
	}
	return src, nil
}

// read checks a statement against the grammar, so that a misspelt constraint is never passed over.
func (src *source) read(parsed *goyang.Statement, parent *statement, depth int) *statement {
	s := &statement{keyword: parsed.Keyword, arg: parsed.Argument, parent: parent, source: src, parsed: parsed}
	if strings.Contains(s.keyword, ":") {
		return s // An extension has a grammar of its own.
	}
	if depth > limits.SchemaDepth {
		s.fail("statements nest more than %d deep, which is the limit", limits.SchemaDepth)
	}
	s.checkArgument()
	allowed := strings.Fields(substatements(s.keyword))
	for _, sub := range parsed.SubStatements() {
		child := src.read(sub, s, depth+1)
		switch once := slices.Contains(allowed, child.keyword); {
		case once && s.sub(child.keyword) != nil:
			child.fail("%s %s has more than one %s statement", s.keyword, s.arg, child.keyword)
		case !once && !slices.Contains(allowed, child.keyword+"*") && !strings.Contains(child.keyword, ":"):
			child.fail("%s is not a statement that %s can have", quote(child.keyword), s.keyword)
		}
		if s.subs = append(s.subs, child); child.keyword == "typedef" || child.keyword == "grouping" {
			if s.definitions == nil {
				s.definitions = map[definition]*statement{}
			}
			define(s.definitions, child)
		}
	}
	return s
}

func define(scope map[definition]*statement, s *statement) {
	key := definition{s.keyword, s.arg}
	if scope[key] != nil {
		s.fail("%s %s is defined twice", s.keyword, s.arg)
	}
	scope[key] = s
}

func (s *statement) checkArgument() {
	oneOf := func(choices ...string) {
		if !slices.Contains(choices, s.arg) {
			s.fail("%s is one of %s, not %s", s.keyword, strings.Join(choices, ", "), quote(s.arg))
		}
	}
	switch s.keyword {
	case "input", "output":
	case "config", "mandatory", "require-instance":
		oneOf("true", "false")
	case "ordered-by":
		oneOf("user", "system")
	case "modifier":
		oneOf("invert-match")
	case "yang-version":
		oneOf("1", "1.1")
	case "deviate":
		oneOf("not-supported", "add", "replace", "delete")
	case "revision", "revision-date":
		if _, err := time.Parse(time.DateOnly, s.arg); err != nil {
			s.fail("%s is not a date like 2024-01-31", quote(s.arg))
		}
	case "module", "submodule", "import", "include", "prefix", "container", "list", "leaf", "leaf-list", "choice", "case",
		"anydata", "anyxml", "typedef", "grouping", "identity", "feature", "bit", "rpc", "action", "notification":
		if !isIdentifier(s.arg) {
			s.fail("%s is not a valid name for a %s", quote(s.arg), s.keyword)
		}
	default:
		if !s.parsed.HasArgument {
			s.fail("%s needs an argument", quote(s.keyword))
		}
	}
}

// identifierLength is the length of the YANG identifier with which text starts.
func identifierLength(text string) int {
	for i, c := range []byte(text) {
		letter := c == '_' || 'a' <= c|0x20 && c|0x20 <= 'z'
		if !letter && (i == 0 || c != '-' && c != '.' && (c < '0' || c > '9')) {
			return i
		}
	}
	return len(text)
}

func isIdentifier(text string) bool { return text != "" && identifierLength(text) == len(text) }

// substatements is the grammar of RFC 7950, section 14. A star allows more than one.
func substatements(keyword string) string {
	const (
		prose       = "description reference "
		documented  = prose + "status "
		conditional = documented + "when if-feature* "
		shortCases  = "anydata* anyxml* choice* container* leaf* leaf-list* list* "
		data        = shortCases + "uses* "
		scope       = "typedef* grouping* "
		body        = data + scope + "action* notification* "
		counted     = "config must* min-elements max-elements ordered-by "
		top         = prose + data + scope + "yang-version organization contact import* include* revision* extension* feature* " +
			"identity* augment* deviation* rpc* notification* "
	)
	switch keyword {
	case "module":
		return top + "namespace prefix"
	case "submodule":
		return top + "belongs-to"
	case "belongs-to":
		return "prefix"
	case "import":
		return prose + "prefix revision-date"
	case "include":
		return prose + "revision-date"
	case "revision", "when":
		return prose
	case "extension":
		return documented + "argument"
	case "argument":
		return "yin-element"
	case "feature":
		return documented + "if-feature*"
	case "identity":
		return documented + "if-feature* base*"
	case "typedef":
		return documented + "type units default"
	case "type":
		return "base* bit* enum* fraction-digits length path pattern* range require-instance type*"
	case "must", "range", "length":
		return prose + "error-message error-app-tag"
	case "pattern":
		return prose + "error-message error-app-tag modifier"
	case "enum":
		return documented + "if-feature* value"
	case "bit":
		return documented + "if-feature* position"
	case "container":
		return conditional + body + "config must* presence"
	case "list":
		return conditional + body + counted + "key unique*"
	case "leaf":
		return conditional + "config must* type units default mandatory"
	case "leaf-list":
		return conditional + counted + "type units default*"
	case "choice":
		return conditional + shortCases + "case* config default mandatory"
	case "case":
		return conditional + data
	case "anydata", "anyxml":
		return conditional + "config must* mandatory"
	case "grouping":
		return documented + body
	case "uses":
		return conditional + "refine* augment*"
	case "refine":
		return prose + "if-feature* must* presence default* config mandatory min-elements max-elements"
	case "augment":
		return conditional + data + "case* action* notification*"
	case "rpc", "action":
		return documented + scope + "if-feature* input output"
	case "input", "output":
		return data + scope + "must*"
	case "notification":
		return documented + data + scope + "if-feature* must*"
	case "deviation":
		return prose + "deviate*"
	case "deviate":
		return "config default* mandatory min-elements max-elements must* type unique* units"
	}
	return ""
}
