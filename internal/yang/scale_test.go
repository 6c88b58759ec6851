package yang

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/configtree"
)

// repeat joins copies of text, each with its number in place of #.
func repeat(count int, text string) string {
	var b strings.Builder
	for i := range count {
		b.WriteString(strings.ReplaceAll(text, "#", strconv.Itoa(i)))
	}
	return b.String()
}

const (
	interfaces = `list interface { key name; leaf name { type string; } leaf type { type string; mandatory true; } leaf mtu { type uint16; }
		list unit { key id; leaf id { type uint8; } } }`
	routes = `list route { key id; unique via; leaf id { type uint32; }
		leaf via { type leafref { path "/interface/name"; } must "/interface[type = 'eth' and name = current()]/mtu > 0 and count(../../route) > 0"; }
		leaf unit { when "deref(../via)/../type = 'eth'"; type leafref { path "../../interface[name = current()/../via]/unit/id"; } } }`
)

func networkXML(size int) string {
	return repeat(size, `<interface xmlns="urn:m"><name>eth#</name><type>eth</type><mtu>1500</mtu><unit><id>0</id></unit></interface>`) +
		repeat(size, `<route xmlns="urn:m"><id>#</id><via>eth#</via><unit>0</unit></route>`)
}

func TestReferencesTakeStepsInProportionToTheirNumber(t *testing.T) {
	s := must(compileBody(interfaces + routes))
	steps := func(size int) int {
		c := checker{document: s.document(must(commitXML(s, configtree.NewMap(), Replace, networkXML(size))))}
		budget := c.budget
		if err := c.run(nil); err != nil {
			t.Fatal(err)
		}
		return budget - c.budget
	}
	if few, many := steps(200), steps(2000); many > few*11 {
		t.Errorf("200 interfaces take %d steps, and 2,000 take %d", few, many)
	}
}

func TestAnEditLooksOnlyAtWhatItChangesIfNothingRefersToIt(t *testing.T) {
	s, edits := must(compileBody(interfaces)), must(readEdits("replace /m:interface[name=eth7]/mtu 9000"))
	allocations := func(size int) float64 {
		before := must(commitXML(s, configtree.NewMap(), Replace, repeat(size, `<interface xmlns="urn:m"><name>eth#</name><type>eth</type></interface>`)))
		return testing.AllocsPerRun(3, func() { must(commit(s, before, edits)) })
	}
	if few, many := allocations(20), allocations(2000); many > few*2 {
		t.Errorf("an edit allocates %v times among 20 interfaces, and %v among 2,000", few, many)
	}
}

func TestExpressionsStopWhenTheirStepsAreSpent(t *testing.T) {
	s := must(compileBody(`leaf-list n { type uint16; must "count(../n[. > current()]) >= 0"; }`))
	c := checker{document: s.document(must(s.Adopt(tree(`{"m:n":[` + repeat(100, "#,") + `100]}`))))}
	c.budget = 10_000
	if err := c.run(nil); !api.HasCode(err, api.Error_too_large) {
		t.Errorf("got %v", err)
	}
}

// BenchmarkInterfaces has a route for each interface, with two leafrefs, a must and a when.
func BenchmarkInterfaces(b *testing.B) {
	s, edits := must(compileBody(interfaces+routes)), must(readEdits("replace /m:interface[name=eth7]/mtu 9000"))
	for _, size := range []int{1000, 10_000} {
		text := networkXML(size)
		loaded := must(commitXML(s, configtree.NewMap(), Replace, text))
		run := func(name string, work func()) {
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					work()
				}
			})
		}
		run("load", func() { must(commitXML(s, configtree.NewMap(), Replace, text)) })
		run("edit", func() { must(commit(s, loaded, edits)) })
		run("read", func() { xmlOf(s, loaded) })
	}
}
