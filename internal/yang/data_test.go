package yang

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/internal/configtree"
)

func TestDocuments(t *testing.T) { checkSamples(t, shop(t), "shop.txt") }

const stocked = `{
	"free": {"a": 1},
	"shop:values": {"tag": ["a", "b"]},
	"shop:product": [{"id": 1, "name": "pen", "variant": [{"size": "small", "n": 1}]}],
	"shop:order": [{"number": 1, "product": 1, "pickup": [null], "pays": "cash", "change": 2, "coins": 3}]
}`

// outcome is the verdict on an edit that failed, or else what it changed.
func outcome(before, after *configtree.Node, err error) string {
	if err != nil {
		return verdict(err)
	}
	var changes []string
	for change := range configtree.Diff(before, after) {
		if change.After == nil {
			changes = append(changes, "-"+change.Path.String())
		} else {
			changes = append(changes, change.Path.String()+"="+string(change.After.JSON()))
		}
	}
	return strings.Join(changes, " ")
}

func editCases() [][2]string {
	return [][2]string{
		// Values are typed by the schema, and so are the keys of an item that a path makes.
		{`merge /shop:values {"big":5,"text":1.10,"shop:flag":null}`, `/shop:values/big="5" /shop:values/flag=[null] /shop:values/text="1.10"`},
		{`replace /shop:product[id=02]/name "ink"`, `/shop:product[id=2]={"id":2,"name":"ink"}`},
		{`merge /shop:product [{"id":2,"name":"ink"}]`, `/shop:product[id=2]={"id":2,"name":"ink"}`},
		{`merge /shop:product[id=1]/variant[n=2][size=large] {}`, `/shop:product[id=1]/variant[size=large][n=2]={"n":2,"size":"large"}`},
		{`create /shop:hours/staff/- "ada"`, `/shop:hours={"staff":["ada"]}`},
		{`replace /shop:product/0/name "ink"`, `/shop:product[id=1]/name="ink"`},
		{`replace /free/a "anything"; replace /more [1]`, `/free/a="anything" /more=[1]`},
		{`replace /shop:product[name=pen]/name "ink"`, `missing-element /shop:product[name=pen]`},
		{`replace /shop:product[id=x]/name "ink"`, `invalid-value /shop:product[id=x]`},
		{`replace /shop:product[id=2]/label/colour "blue"`, `data-missing /shop:product[id=2]/name`},
		{`replace /shop:values/text/deeper 1`, `unknown-element /shop:values/text/deeper`},
		{`replace /product[id=2]/name "ink"`, `unknown-element /product`},
		{`replace / []`, `invalid-value /`},
		{`merge /shop:values {"audited":"cash"}`, `invalid-value /shop:values/audited`},

		// What an edit displaces goes with it, but never what it wrote.
		{`delete /shop:values/tag[.=a]; delete /shop:values/tag[.=b]`, `-/shop:values`},
		{`replace /shop:order[number=1]/branch:drone true`, `/shop:order[number=1]/branch:drone=true -/shop:order[number=1]/pickup`},
		{`merge /shop:order[number=1] {"branch:drone":true,"pickup":[null]}`, `bad-element /shop:order[number=1]/branch:drone`},
		{`merge /shop:order[number=1]/to {}`, ``},
		{`delete /shop:order[number=1]/pays`, `-/shop:order[number=1]/change -/shop:order[number=1]/coins -/shop:order[number=1]/pays`},
		{`merge /shop:order[number=1] {"pays":"transfer","change":2}`, `unknown-element /shop:order[number=1]/change`},
		{`delete /shop:order/0/pays; replace /shop:order/0/change 9`, `unknown-element /shop:order[number=1]/change`},

		// A change in one place breaks a constraint in another.
		{`delete /shop:product[id=1]`, `data-missing instance-required /shop:order[number=1]/product`},
		{`merge /shop:product[id=2] {"name":"pen"}`, `operation-failed data-not-unique /shop:product[id=2]`},
		{`delete /shop:product[id=1]/name`, `data-missing /shop:product[id=1]/name`},
		{`merge /shop:values/tag ["c","d"]`, `operation-failed too-many-elements /shop:values/tag`},
	}
}

func TestEdits(t *testing.T) {
	s := shop(t)
	before := must(s.Adopt(tree(stocked)))
	for _, c := range editCases() {
		after, err := commit(s, before, must(readEdits(c[0])))
		if got := outcome(before, after, err); got != c[1] {
			t.Errorf("%s\n\t got %s (%v)\n\twant %s", c[0], got, err, c[1])
		}
	}
}

func TestOnlyAContainerWithPresenceIsMissed(t *testing.T) {
	s := shop(t)
	base := must(s.Adopt(tree(`{"shop:values":{"tag":["a"]},"shop:hours":{"staff":["a"]}}`)))
	for script, want := range map[string]string{
		`merge / {"shop:values":{"tag":["b"],"small":1}}`: "[]",
		`merge /shop:values/tag ["a"]`:                    "[/shop:values/tag[.=a]]",
		`replace /shop:hours/from 1`:                      "[/shop:hours]",
	} {
		if got := fmt.Sprint(s.Conflicts(base, configtree.NewMap(), must(s.Conform(must(readEdits(script)))))); got != want {
			t.Errorf("%s conflicts at %s, want %s", script, got, want)
		}
	}
}

func TestAWriteInPiecesGivesTheSameTree(t *testing.T) {
	s := shop(t)
	whole := tree(`{"shop:product":[` + strings.TrimSuffix(repeat(30, `{"id":#,"name":"p#","variant":[{"size":"small","n":1},{"size":"small","n":2}]},`), ",") + `]}`)
	want := must(s.Adopt(whole))
	for _, value := range []*configtree.Node{whole, want} {
		got := configtree.NewMap()
		for piece := range slices.Chunk(configtree.Split([]configtree.Edit{{Op: configtree.Replace, Value: value}}, 3000), 1) {
			edits := must(s.Conform(must(configtree.RequestEdits(piece))))
			got = must(s.Settle(got, must(configtree.Apply(got, edits...)), edits))
		}
		if !configtree.Equal(got, want) {
			t.Errorf("got %s", got.JSON())
		}
	}
}

// checkCommitted wants a tree that was validated by its changes to be canonical and valid as a whole.
func checkCommitted(t *testing.T, s *Schema, after *configtree.Node) {
	whole, err := s.Adopt(after)
	if err != nil || !configtree.Equal(whole, after) {
		t.Fatalf("%s was committed, and is not canonical and valid: %v", after.JSON(), err)
	}
	back, err := commitXML(s, configtree.NewMap(), Replace, xmlOf(s, after))
	if err != nil || string(back.JSON()) != string(after.JSON()) {
		t.Fatalf("%s does not come back from %s: %v", after.JSON(), xmlOf(s, after), err)
	}
}

func FuzzEdits(f *testing.F) {
	s := shop(f)
	before := must(s.Adopt(tree(stocked)))
	for _, c := range editCases() {
		f.Add(c[0])
	}
	f.Fuzz(func(t *testing.T, script string) {
		if edits, err := readEdits(script); err == nil {
			if after, err := commit(s, before, edits); err == nil {
				checkCommitted(t, s, after)
			}
		}
	})
}

func TestXPath(t *testing.T) {
	const data = `{"m:c":{"n":[3,1,2],"e":"b","bits":"y","id":"m:j","ref":"q","item":[{"k":"p","v":1},{"k":"q","v":2}]}}`
	for _, expression := range []string{
		"1 + 2 * 3 = 7 and 7 mod 4 = 3 and 7 div 2 = 3.5 and - -1 = 1 and 1 - 1 - 1 = -1",
		"n = 1 and n != 1 and n > 2 and 2 > n and not(n > 3) and n = item/v and not(none = none) and n = true()",
		"count(n) = 3 and sum(n) = 6 and n[1] = 3 and n[last()] = 2 and count(n[position() > 1]) = 2 and (item/v)[2] = 2",
		"count(n | n | e) = 4 and (e | n)[1] = 3 and count(item/..) = 1 and count(//k) = 2 and count(item/*) = 4 and count(/m:*) = 1",
		"item[k = current()/ref]/v = 2 and deref(ref)/../v = 2 and /c/item[v = 1][k = 'p'] and ../c/./e/text() = 'b'",
		"item[1]/following-sibling::item/k = 'q' and n[3]/preceding-sibling::n[1] = 1 and count(item/k/ancestor::c) = 1 and self::c",
		"fallback = 16 and inner and count(absent) = 0 and not(guarded)",
		"string(1 div 0) = 'Infinity' and string(0 div 0) = 'NaN' and string(2.0) = '2' and string(number('1e3')) = 'NaN'",
		"concat('a', 1, true()) = 'a1true' and substring('12345', 1.5, 2.6) = '234' and string-length('é') = 1",
		"substring-before('a/b', '/') = 'a' and substring-after('a/b', '/') = 'b' and translate('abc', 'ab', 'X') = 'Xc'",
		"normalize-space(' a  b ') = 'a b' and starts-with('ab', 'a') and contains('ab', 'b') and string(item) = 'p1'",
		"floor(1.5) = 1 and ceiling(1.5) = 2 and round(-1.5) = -1 and local-name() = 'c' and namespace-uri(e) = 'urn:m'",
		"enum-value(e) = 8 and bit-is-set(bits, 'y') and not(bit-is-set(bits, 'x')) and re-match(e, '[a-c]') and not(re-match('ab', 'a'))",
		"id = 'j' and id = 'm:j' and derived-from(id, 'i') and not(derived-from(id, 'j')) and derived-from-or-self(id, 'm:j')",
	} {
		for text, want := range map[string]string{expression: "ok", "not(" + expression + ")": "operation-failed must-violation /m:c"} {
			s := must(compileBody(`identity i; identity j { base i; } container c { must "` + text + `";
				leaf-list n { type int8; ordered-by user; } leaf e { type enumeration { enum a { value 7; } enum b; } }
				leaf bits { type bits { bit x; bit y; } } leaf id { type identityref { base i; } } leaf ref { type leafref { path ../item/k; } }
				list item { key k; leaf k { type string; } leaf v { type int8; } } leaf fallback { type int8; default 0x10; }
				container inner; container absent { presence p; } leaf guarded { when "../e = 'a'"; type int8; default 1; } }`))
			if _, err := s.Adopt(tree(data)); verdict(err) != want {
				t.Errorf("%s: got %v, want %s", text, err, want)
			}
		}
	}
}
