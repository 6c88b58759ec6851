//go:build shared

package host

import (
	"os"
	"strings"
	"testing"
)

// TestTableIsTheSpecifiedOne reads the file that MUSTER_HOST_TRANSITIONS names: a header, and then
// from, event and to on each line.
func TestTableIsTheSpecifiedOne(t *testing.T) {
	data, err := os.ReadFile(os.Getenv("MUSTER_HOST_TRANSITIONS"))
	if err != nil {
		t.Fatalf("MUSTER_HOST_TRANSITIONS: %v", err)
	}
	rows := map[[2]string]string{}
	for _, line := range strings.Split(strings.TrimSpace(string(data)), "\n")[1:] {
		fields := strings.Fields(line)
		rows[[2]string{strings.Trim(fields[0], "()"), fields[1]}] = fields[2]
	}
	checkEveryPair(t, rows)
}
