package yang

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/api"
)

func TestModulesAreRefusedWithTheCause(t *testing.T) {
	const leaf = "leaf a { type string; } "
	var doubling strings.Builder
	for i := range 40 {
		fmt.Fprintf(&doubling, "grouping g%d { container a { uses g%d; } container b { uses g%[2]d; } } ", i, i+1)
	}
	for body, want := range map[string]string{
		// What is valid, but cannot be enforced.
		"anydata a;":                                                    "module m uses anydata a as configuration, which Muster cannot enforce",
		"anyxml a;":                                                     "anyxml a as configuration",
		"leaf a { type instance-identifier; }":                          "the type instance-identifier",
		"list l { key a; leaf a { type empty; } }":                      "the type empty in a key",
		`leaf a { type string { pattern '\p{IsThai}'; } }`:              `the class "IsThai" is not known`,
		`container c { must "lang('en')"; }`:                            "the XPath function lang()",
		`container c { must "following::a"; }`:                          "the XPath axis following",
		`container c { must "re-match(., .)"; }`:                        "re-match() with a pattern that is not a literal",
		"extension mount-point; container c { m:mount-point; }":         "a schema mount point",
		doubling.String() + "grouping g40; uses g0;":                    "expand to more than",
		strings.Repeat("container c {", 200) + strings.Repeat("}", 200): "nest more than",

		// What is not valid.
		"leaf a {": "is not YANG",
		"leaf a { type string; mandatroy true; }":                `m.yang:1:81: "mandatroy" is not a statement that leaf can have`,
		"leaf a { type string; mandatory yes; }":                 "one of true, false",
		"leaf a { type string; type int8; }":                     "more than one type",
		"leaf a;":                                                "needs a type",
		"leaf a { type strnig; }":                                `has no typedef "strnig"`,
		"leaf a { type x:y; }":                                   `no import has the prefix "x"`,
		"import other { prefix o; }":                             "module m imports other, which the store would not have",
		leaf + leaf:                                              "a is defined twice",
		"typedef t { type t; } leaf a { type t; }":               "refers to itself",
		"grouping g { uses g; } uses g;":                         "refers to itself",
		"identity i { base i; }":                                 "refers to itself",
		"leaf a { type int8 { range 1..200; } }":                 "lie within",
		"leaf a { type int8 { pattern x; } }":                    "cannot be restricted by pattern",
		"leaf a { type string { pattern 'a('; } }":               "missing closing )",
		"leaf a { type int8; default 200; }":                     "the default of a is not valid",
		"leaf a { type leafref { path ../b; } }":                 "does not lead to a leaf",
		"leaf a { type leafref { path ../a; } }":                 "leads back to itself",
		"list l { " + leaf + "}":                                 "needs a key",
		"list l { key b; " + leaf + "}":                          "must name a leaf",
		"list l { key a; unique b; " + leaf + "}":                "does not name a leaf",
		"augment /b { " + leaf + "}":                             "does not exist",
		"container c { " + leaf + "} augment /c { " + leaf + "}": "a is defined twice",
		"grouping g { " + leaf + "} uses g { refine b; }":        "does not exist",
		"container c { if-feature f; }":                          `has no feature "f"`,
		`container c { must "a ="; }`:                            "cannot read the XPath",
		`container c { must "count(1)"; }`:                       "a value where it needs nodes",
		`container c { must "derived-from(a, 'b')"; }`:           `has no identity "b"`,
	} {
		if _, err := compileBody(body); !api.HasCode(err, api.Error_invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s: got %v, want %q", body, err, want)
		}
	}
}

func TestStateAndOperationsMayUseAnything(t *testing.T) {
	_, err := compileBody(`container state { config false; anydata a; list l { leaf i { type instance-identifier; } } }
		notification n { anyxml a; } extension note { argument text; } m:note "x" { any thing; }`)
	if err != nil {
		t.Error(err)
	}
}

func TestModulesAreDescribedHoweverTheyWereSaved(t *testing.T) {
	files := modulesIn(t, "testdata")
	clean := must(Compile(files)).Modules()
	if m := clean[1]; m.Name != "shop" || m.YangVersion != "1.1" || !slices.Equal(m.Features, []string{"gifts"}) ||
		!slices.Equal(m.DeviatedBy, []string{"branch"}) || clean[2].BelongsTo != "shop" {
		t.Errorf("got %v", clean)
	}
	for _, file := range files {
		file.Text = "\ufeff" + strings.ReplaceAll(file.Text, "\n", "\r\n")
	}
	if saved := must(Compile(files)).Modules(); !slices.EqualFunc(clean, saved, (*api.SchemaModule).EqualVT) {
		t.Errorf("got %v", saved)
	}
}

func TestAFeatureCanBeTurnedOff(t *testing.T) {
	files := modulesIn(t, "testdata")
	files[2].DisabledFeatures = []string{"gifts"}
	s := must(Compile(files))
	for name, want := range map[string]string{"gift": "unknown-element /shop:values/gift", "plain": "ok"} {
		if _, err := s.Adopt(tree(`{"shop:values":{"` + name + `":"a"}}`)); verdict(err) != want {
			t.Errorf("%s: got %v, want %s", name, err, want)
		}
	}
}

func TestTheBuiltInModuleIsAsDescribed(t *testing.T) {
	if parsed := must(parse(Builtin())); !parsed.EqualVT(Builtin()) {
		t.Errorf("its text says %v", parsed.SchemaModule)
	}
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct{ pattern, matches, misses string }{
		{`a|bc`, "bc", "abc"},
		{`^a$`, "^a$", "a"},
		{`.`, "é", "\r"},
		{`\d\D`, "٣x", "33"},
		{`\w+\s\S`, "é_1\t-", "a-b x"},
		{`[a-z-[aeiou]]+`, "xyz", "xaz"},
		{`[^a-c-[x]]`, "y", "x"},
		{`[-+a\-]{2}[a-]`, "+--", "b--"},
		{`[\p{N}\p{Lu}]\P{L}`, "É1", "é1"},
		{`\i\c*`, "a:b-1", "1a"},
		{`[^\*].*`, "a*", "*a"},
		{`\.\n\\`, ".\n\\", "a\n\\"},
	} {
		s := must(compileBody(`leaf a { type string { pattern '` + c.pattern + `'; } }`))
		if p := s.root.children[0].valueType.patterns[0]; !p.MatchString(c.matches) || p.MatchString(c.misses) {
			t.Errorf("%s must match %q and not %q", c.pattern, c.matches, c.misses)
		}
	}
}

func FuzzCompile(f *testing.F) {
	files := modulesIn(f, "testdata")
	f.Add(files[2].Text)
	f.Add(`module shop { namespace n; prefix s; leaf a { type string { pattern '[a-[b]]\d'; } must "../a[. = current()]/*"; default a; } }`)
	f.Fuzz(func(_ *testing.T, text string) {
		if s, err := Compile([]*api.SchemaModule{files[1], {Text: text}}); err == nil {
			_, _ = s.Adopt(tree(`{}`))
		}
	})
}
