package netconf

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func selectFrom(t *testing.T, top *element, text string) (string, error) {
	source, err := parse([]byte(`<filter xmlns="` + baseNamespace + `">` + text + "</filter>"))
	require.NoError(t, err)
	out, err := appendSelected(nil, branch("data", top.in("n")), newFilter(source))
	return strings.TrimSuffix(strings.TrimPrefix(string(out), `<top xmlns="n">`), "</top>"), err
}

func TestSubtreeFilters(t *testing.T) {
	top := branch("top",
		branch("user", key("name", "ada"), leaf("type", "admin"), branch("at", leaf("dept", "1"), leaf("id", "1"))),
		branch("user", key("name", "bob"), leaf("type", "guest"), leaf("tag", "x"), leaf("tag", "y")),
	)
	const (
		ada = "<user><name>ada</name><type>admin</type><at><dept>1</dept><id>1</id></at></user>"
		bob = "<user><name>bob</name><type>guest</type><tag>x</tag><tag>y</tag></user>"
	)
	for _, c := range [][2]string{
		{"", ""},
		{"<top/>", ada + bob},
		{`<top xmlns="n"> </top>`, ada + bob},
		{`<top xmlns=""><user/></top>`, ada + bob},
		{`<top xmlns="other"/>`, ""},
		{`<top a="1"/>`, ""},
		{"<top><user><name/></user></top>", "<user><name>ada</name></user><user><name>bob</name></user>"},
		{"<top><user><name> bob </name></user></top>", bob},
		{"<top><user><tag>y</tag></user></top>", bob},
		{"<top><user><name>bob</name><type>admin</type></user></top>", ""},
		{"<top><user><name>bob</name><at/></user></top>", "<user><name>bob</name></user>"},
		{"<top><user><tag>y</tag><type/></user></top>", "<user><name>bob</name><type>guest</type><tag>y</tag></user>"},
		{"<top><user><at><id/></at></user></top>", "<user><name>ada</name><at><id>1</id></at></user>"},
		{"<top><user><name><below/></name></user></top>", ""},
		{"<top><user><name>bob</name></user><user><name>ada</name></user></top>", ada + bob},
		{"<top><user><at><id/></at></user></top><top><user><at><dept/></at></user></top>", "<user><name>ada</name><at><dept>1</dept><id>1</id></at></user>"},
	} {
		got, err := selectFrom(t, top, c[0])
		require.NoError(t, err)
		require.Equal(t, c[1], got, c[0])
	}
}

func TestAFilterHasABudget(t *testing.T) {
	top := branch("top")
	for range 5000 {
		top.add(branch("user"))
	}
	_, err := selectFrom(t, top, "<top>"+strings.Repeat("<other/>", 5000)+"</top>")
	require.Equal(t, tooBig, asRPCError(err).tag)
}
