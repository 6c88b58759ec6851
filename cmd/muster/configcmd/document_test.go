package configcmd

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// What `config edit` shows must read back unchanged, or saving it would alter values nobody touched.
func TestYAMLReadsBackAsTheSameTree(t *testing.T) {
	awkward := rapid.SampledFrom([]string{
		"", " ", "\n", "\t", "\r", "a", "no", "True", "null", "~", "007", "1.10", "1e400", "0x1F", "1_000", ".inf", "2024-01-02",
		"<<", "- ", ": ", " #", "---", "...", "*", "&", "!", "|", "'", `"`, `\`, "{", "\u0085", "\u2028", "\ufeff", "🚀",
		"123456789012345678901234567890", strings.Repeat("long words ", 20),
	})
	text := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOfN(awkward, 1, 4), func(parts []string) string { return strings.Join(parts, "") }))
	others, err := configtree.ParseJSON([]byte(`[{},[],[[null]],true,-0,1.10,1E+400,123456789012345678901234567890]`))
	if err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		leaf := configtree.NewScalar(configtree.String, text.Draw(t, "value"))
		member := configtree.NewMap(configtree.Member{Name: text.Draw(t, "name"), Value: leaf})
		for _, tree := range []*configtree.Node{leaf, member, configtree.NewList(leaf, member, others, configtree.NewList(leaf))} {
			shown, err := formatYAML(tree)
			if err != nil {
				t.Fatal(err)
			}
			document, err := yamldoc.Parse("draft", []byte(shown))
			if err != nil {
				t.Fatalf("%v in:\n%s", err, shown)
			}
			if again, err := configtree.ParseJSON(document.JSON()); err != nil || !configtree.Equal(again, tree) {
				t.Fatalf("%s came back as %s through:\n%s", tree.JSON(), document.JSON(), shown)
			}
		}
	})
}
