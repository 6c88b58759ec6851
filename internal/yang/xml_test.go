package yang

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/beevik/etree"

	"github.com/muster-fleet/muster/internal/configtree"
)

func inNamespaces(text string) string {
	return strings.NewReplacer(" S", ` xmlns="urn:example:shop"`, " B", ` xmlns="urn:example:branch"`, " F", ` xmlns="`+freeNamespace+`"`).Replace(text)
}

func TestTreesAsXML(t *testing.T) {
	s := shop(t)
	got := xmlOf(s, must(s.Adopt(tree(`{"shop:values":{"text":"é<\r"},"shop:product":[{"name":"a","id":1}],
		"shop:order":[{"number":1,"pays":"branch:voucher","branch:drone":true}],"a b":[1,"1",null,{}]}`))))
	want := inNamespaces(`<values S><text>&#xe9;&lt;&#xd;</text></values><product S><id>1</id><name>a</name></product>` +
		`<order S><number>1</number><pays xmlns:b="urn:example:branch">b:voucher</pays><drone B>true</drone></order>` +
		`<store F><member name="a b" type="list"><item>1</item><item type="string">1</item><item type="json">null</item><item type="map"></item></member></store>`)
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

type xmlCase struct {
	operation     Operation
	content, want string
}

func xmlCases() []xmlCase {
	return []xmlCase{
		{Merge, ``, ``},
		{Merge, `<values S><small> +07 </small><flag/><text> a<!-- b --><![CDATA[<]]></text></values>`,
			`/shop:values/flag=[null] /shop:values/small=7 /shop:values/text=" a<"`},
		{Merge, `<p:values xmlns:p="urn:example:shop"><p:pays xmlns:x="urn:example:branch">x:voucher</p:pays></p:values>`, `/shop:values/pays="branch:voucher"`},
		{Merge, `<values S><pays>b:voucher</pays><audited>transfer</audited></values>`, `/shop:values/audited="shop:transfer" /shop:values/pays="branch:voucher"`},
		{Merge, `<values S nc:operation="replace"><tag>b</tag></values>`, `-/shop:values/tag[.=a]`},
		{Merge, `<values S><tag nc:operation="delete">a</tag><tag>c</tag></values>`, `-/shop:values/tag[.=a] /shop:values/tag[.=c]="c"`},
		{Merge, `<values S><small operation="remove"/></values>`, ``},
		{Merge, `<values S><small nc:operation="delete"/></values>`, `data-missing /shop:values/small`},
		{Merge, `<product S nc:operation="create"><id>01</id></product>`, `data-exists /shop:product[id=1]`},
		{Merge, `<product S nc:operation="replace"><id>1</id><name nc:operation="create">pen</name></product>`, `-/shop:product[id=1]/variant`},
		{Merge, `<order S><number>1</number><drone B>true</drone></order>`, `/shop:order[number=1]/branch:drone=true -/shop:order[number=1]/pickup`},
		{Replace, `<values S><tag>a</tag><tag>b</tag></values>`, `-/free -/shop:order -/shop:product`},
		{Replace, `<values S><tag nc:operation="create">a</tag><tag>b</tag></values>`, `-/free -/shop:order -/shop:product`},

		{None, `<product S><id>1</id><name>ink</name><label><colour nc:operation="create">blue</colour></label></product>`,
			`/shop:product[id=1]/label={"colour":"blue"}`},
		{None, `<product S><id>2</id><name nc:operation="merge">ink</name></product>`, `data-missing /shop:product[id=2]`},
		{None, `<hours S/>`, `data-missing /shop:hours`},

		{Merge, `<values S><tag y:insert="after" y:value="z">c</tag></values>`, `bad-attribute missing-instance /shop:values/tag[.=c]`},
		{Merge, `<values S><tag y:insert="after">c</tag></values>`, `missing-attribute /shop:values/tag[.=c]`},
		{Merge, `<product S y:insert="first"><id>1</id></product>`, `unknown-attribute /shop:product[id=1]`},
		{Merge, `<values S nc:operation="update"/>`, `bad-attribute /shop:values`},
		{Merge, `<values S><small nc:operaton="delete">1</small></values>`, `unknown-attribute /shop:values/small`},
		{Merge, `<values/>`, `unknown-namespace /`},
		{Merge, `<values S><smal>1</smal></values>`, `unknown-element /shop:values/shop:smal`},
		{Merge, `<values S><small>1</small><small>2</small></values>`, `bad-element /shop:values/small`},
		{Merge, `<values S>text</values>`, `bad-element /shop:values`},
		{Merge, `<product S><name>a</name></product>`, `missing-element /shop:product`},
		{Merge, `<product S><id>1</id><label><colour><b/></colour></label></product>`, `unknown-element /shop:product[id=1]/label/colour`},

		{Merge, `<store F><free><b>true</b><c>x</c><c>1.0</c></free></store>`, `/free/b=true /free/c=["x",1.0]`},
		{Merge, `<store F><free/></store>`, ``},
		{Merge, `<store F><free><a nc:operation="delete"/></free></store>`, `-/free/a`},
		{Merge, `<store F><free nc:operation="replace"><b/></free></store>`, `-/free/a /free/b=""`},
		{Merge, `<store F nc:operation="replace"><other>1</other></store>`, `-/free /other=1`},
		{Merge, `<store F nc:operation="create"/>`, `data-exists /`},
		{None, `<store F><gone><a nc:operation="merge">1</a></gone></store>`, `data-missing /gone`},
		{Merge, `<store F><l type="list"><item nc:operation="delete">1</item></l></store>`, `bad-attribute /l`},
		{Merge, `<store F><member name="shop:values"><small>x</small></member></store>`, `invalid-value /shop:values/small`},
	}
}

func TestEditsFromXML(t *testing.T) {
	s := shop(t)
	before := must(s.Adopt(tree(stocked)))
	for _, c := range xmlCases() {
		after, err := commitXML(s, before, c.operation, inNamespaces(c.content))
		if got := outcome(before, after, err); got != c.want {
			t.Errorf("%s %s\n\t got %s (%v)\n\twant %s", c.operation, c.content, got, err, c.want)
		}
	}
}

func TestItemsGoWhereTheyAreInserted(t *testing.T) {
	s := shop(t)
	after := must(commitXML(s, must(s.Adopt(tree(stocked))), Merge, inNamespaces(`
		<values S><tag y:insert="first">b</tag><tag y:insert="before" y:value="a">c</tag></values>
		<product S><id>1</id><variant y:insert="before" y:key="[s:n='01'] [s:size='small']"><n>2</n><size>large</size></variant></product>`)))
	for path, want := range map[string]string{"/shop:values/tag": `["b","c","a"]`, "/shop:product/0/variant/0/n": "2"} {
		if got := after.Get(must(configtree.ParsePath(path))).JSON(); string(got) != want {
			t.Errorf("%s is %s, want %s", path, got, want)
		}
	}
}

func TestAnyTreeComesBackFromXMLWithNoSchema(t *testing.T) {
	s := must(Compile(nil))
	for _, text := range []string{
		`{}`, `[]`, `[1,[2,[]],{"item":{"item":1}}]`,
		`{"":"","a:b":" 1 ","1":"true","member":{},"\u0000\"":"\u0001\uffff","é":1.10,"n":null,"s":" \n","big":18446744073709551616}`,
	} {
		want := tree(text)
		if got, err := commitXML(s, tree(`{"old":1}`), Replace, xmlOf(s, want)); err != nil || !configtree.Equal(got, want) {
			t.Errorf("%s does not come back from %s: %v", text, xmlOf(s, want), err)
		}
	}
}

func TestEditsWithNoSchemaFollowWhatIsThere(t *testing.T) {
	s, now := must(Compile(nil)), tree(`{"version":"1.10","hosts":["a"]}`)
	for _, content := range []string{
		`<version>1.20</version><hosts><item>b</item></hosts>`,
		`<users key="id"><item><id>1</id><role>a</role></item><item><id>2</id></item></users>`,
		`<users><item><id>1</id><shell>sh</shell></item><item nc:operation="delete"><id>2</id></item></users>`,
	} {
		now = must(commitXML(s, now, Merge, inNamespaces("<store F>"+content+"</store>")))
	}
	if got, want := string(now.JSON()), `{"hosts":["b"],"users":[{"id":1,"role":"a","shell":"sh"}],"version":"1.20"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFiltersCompareCanonicalValues(t *testing.T) {
	s := shop(t)
	values := slices.Collect(s.Root(must(s.Adopt(tree(`{"shop:values":{"small":7,"pays":"cash"}}`)))).Children())[0]
	leaves := slices.Collect(values.Children())
	for text, want := range map[string]int{"<a> 007 </a>": 0, `<a xmlns:p="urn:example:shop">p:cash</a>`: 1, "<a>8</a>": -1} {
		filter := etree.NewDocument()
		if err := filter.ReadFromString(text); err != nil {
			t.Fatal(err)
		}
		if got := slices.IndexFunc(leaves, func(e Element) bool { return e.Matches(filter.Root()) }); got != want {
			t.Errorf("%s matches leaf %d, want %d", text, got, want)
		}
	}
}

func TestPathsAsXPath(t *testing.T) {
	s := shop(t)
	for path, want := range map[string]string{
		"/shop:order[number=1]/branch:drone": "/s:order[s:number='1']/b:drone map[b:urn:example:branch s:urn:example:shop]",
		`/shop:values/tag[.="it's"]`:         `/s:values/s:tag[.="it's"] map[s:urn:example:shop]`,
		"/hosts/0/name":                      "/ms:store/ms:hosts/ms:item[1]/ms:name map[ms:urn:muster:yang:store]",
	} {
		if xpath, prefixes := s.XPath(path); fmt.Sprint(xpath, " ", prefixes) != want {
			t.Errorf("%s is %s %v, want %s", path, xpath, prefixes, want)
		}
	}
}

func FuzzXML(f *testing.F) {
	s := shop(f)
	before := must(s.Adopt(tree(stocked)))
	operations := []Operation{Merge, Replace, None}
	for _, c := range xmlCases() {
		f.Add(uint8(slices.Index(operations, c.operation)), inNamespaces(c.content))
	}
	f.Fuzz(func(t *testing.T, operation uint8, content string) {
		if after, err := commitXML(s, before, operations[operation%3], content); err == nil {
			checkCommitted(t, s, after)
		}
	})
}
