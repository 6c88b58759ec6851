// Package mutant plants bugs in a build of muster, to prove that the checkers can fail. The source
// tree is never changed: the compiler reads the changed file from an overlay.
package mutant

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Mutant is one bug, and the run that must find it.
type Mutant struct {
	Name string
	// Workload and Nemesis are the flags of that run, and Check is the finding that must be invalid.
	Workload, Nemesis, Check string

	// from occurs exactly once in file.
	file, from, to string
}

// Overlay writes the changed file into dir, and returns the file for `go build -overlay`.
// The working folder must be inside the module.
func (m Mutant) Overlay(dir string) (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	original := filepath.Join(filepath.Dir(strings.TrimSpace(string(module))), m.file)
	source, err := os.ReadFile(original)
	if err != nil {
		return "", err
	}
	if count := strings.Count(string(source), m.from); count != 1 {
		return "", fmt.Errorf("mutant %s no longer applies: %s has %q %d times; update jepsen/mutant/bugs.go", m.Name, m.file, m.from, count)
	}
	changed, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	if err := os.WriteFile(changed, []byte(strings.Replace(string(source), m.from, m.to, 1)), 0o644); err != nil {
		return "", err
	}
	description, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: changed}})
	if err != nil {
		return "", err
	}
	return overlay, os.WriteFile(overlay, description, 0o644)
}
