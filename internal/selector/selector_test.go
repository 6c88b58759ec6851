package selector

import (
	"maps"
	"strings"
	"testing"
)

func TestSelection(t *testing.T) {
	fleet := []Host{
		{"web-1", "Up", map[string]string{"role": "web", "rack": "a"}},
		{"web-2", "Down", map[string]string{"role": "web", "rack": "b"}},
		{"db-1", "Up", map[string]string{"role": "db", "site": "São Paulo"}},
		{"old", "Removed", map[string]string{"role": "web"}},
	}
	for text, want := range map[string]string{
		"all":                      "web-1 web-2 db-1",
		" all\r\n":                 "web-1 web-2 db-1",
		"role=web":                 "web-1 web-2",
		" role = web , rack != b ": "web-1",
		"rack!=b":                  "web-1 db-1",
		"rack!=a,rack!=b":          "db-1",
		"db-1,web-2":               "web-2 db-1",
		"db-1,web-2,role=web":      "web-2",
		"status=up":                "web-1 db-1",
		"status!=Up":               "web-2",
		"status=Removed":           "old",
		"old":                      "old",
		"site=São Paulo":           "db-1",
		"role=Web":                 "",
	} {
		s, err := Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		reparsed, err := Parse(s.String())
		if err != nil {
			t.Fatal(err)
		}
		for _, s := range []Selector{s, reparsed} {
			var got []string
			for _, h := range fleet {
				if s.Matches(h) {
					got = append(got, h.Name)
				}
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%q selects %v, want %s", text, got, want)
			}
		}
	}
}

func TestMistakesAreExplained(t *testing.T) {
	for text, want := range map[string]string{
		" ":                      "is empty",
		"role=web,":              "stray comma",
		"all,role=web":           "stands alone",
		"role==web":              "operators are",
		"role=":                  "has no value",
		"=web":                   "not a label name",
		"status=running":         "one of Creating",
		"web-1 web-2":            "must start with a letter or digit, and hold only",
		"web-*":                  "must start with a letter or digit, and hold only",
		"role=web rack=a":        "no comma, no =",
		"role=web,role=db":       "none can match both",
		"role=\x1b[2J":           "printable",
		strings.Repeat("x", 999): "the limit is",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %v, want an error with %q", text, err, want)
		}
	}
}

func TestParseLabels(t *testing.T) {
	got, err := ParseLabels([]string{"role=web, rack = a", "role=web"})
	if want := map[string]string{"role": "web", "rack": "a"}; err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	for _, bad := range []string{"role", "role=", "status=Up", "role=web,role=db", "a b=c"} {
		if _, err := ParseLabels([]string{bad}); err == nil {
			t.Errorf("ParseLabels accepted %q", bad)
		}
	}
}
