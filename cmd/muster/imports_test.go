package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/muster-fleet/muster/"

// layers is the layout in docs/architecture.md, top first. A package belongs to its longest prefix,
// and imports only from its own entry and from lower layers.
var layers = [][]string{
	{"jepsen", "examples"},
	{"cmd/muster"},
	{"server"},
	{"internal/agent", "internal/dispatcher"},
	{"client", "internal/enroll"},
	{"raftstore", "gossip"},
	{"fsm"},
	{"internal"},
	{"api"},
}

func layerOf(path string) (entry string, depth int) {
	for i, layer := range layers {
		for _, prefix := range layer {
			if within(path, module+prefix) && len(prefix) > len(entry) {
				entry, depth = prefix, i
			}
		}
	}
	return entry, depth
}

func within(path, prefix string) bool { return strings.HasPrefix(path+"/", prefix+"/") }

func list(t *testing.T, field string) map[string][]string {
	t.Helper()
	output, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	packages := map[string][]string{}
	for line := range strings.Lines(string(output)) {
		words := strings.Fields(line)
		packages[words[0]] = words[1:]
	}
	if len(packages[module+"fsm"]) == 0 {
		t.Fatalf("go list printed:\n%s", output)
	}
	return packages
}

func TestImportsPointDown(t *testing.T) {
	// The linter keeps fsm from the clock, and from all of package net but its parsing.
	impure := []string{"os", "net/http", "syscall", "math/rand", "crypto/rand", "log"}
	for from, imports := range list(t, "Imports") {
		entry, depth := layerOf(from)
		if entry == "" {
			t.Errorf("%s is in no layer", from)
		}
		for _, to := range imports {
			toEntry, toDepth := layerOf(to)
			switch {
			case entry == "fsm" && slices.ContainsFunc(impure, func(prefix string) bool { return within(to, prefix) }):
				t.Errorf("%s must be pure, and imports %s", from, to)
			case toEntry == "":
			case toEntry != entry && toDepth <= depth:
				t.Errorf("%s imports %s, which is not below it", from, to)
			case toEntry != entry && (entry == "raftstore" || entry == "gossip"):
				t.Errorf("%s must know no domain type, and imports %s", from, to)
			case strings.HasPrefix(from, module+"fsm/") && toEntry == "fsm" && to != module+"fsm/lock":
				t.Errorf("%s imports its sibling %s; only the root may join them", from, to)
			}
		}
	}
}

func TestTheClientPullsInNeitherRaftNorGossipNorYANG(t *testing.T) {
	for _, dependency := range list(t, "Deps")[module+"client"] {
		if strings.HasPrefix(dependency, "github.com/hashicorp/") || strings.Contains(dependency, "bbolt") || strings.Contains(dependency, "yang") {
			t.Errorf("client depends on %s", dependency)
		}
	}
}
