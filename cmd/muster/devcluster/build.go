package devcluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// Build compiles muster into dir, with any extra flags for `go build`, and returns its path.
// The working folder must be inside the module.
func Build(dir string, flags ...string) (string, error) {
	binary := filepath.Join(dir, "muster")
	cmd := exec.Command("go", slices.Concat([]string{"build", "-o", binary}, flags, []string{"github.com/muster-fleet/muster/cmd/muster"})...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build muster: %w\n%s", err, output)
	}
	return binary, nil
}
