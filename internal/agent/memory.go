package agent

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// startupTime is ample for attaching and joining gossip.
const startupTime = time.Second

// gcPercent halves Go's default. An agent's live heap is about a megabyte, and the default would
// let it grow to four.
const gcPercent = 50

// shedStartup gives back what only starting needed: its garbage, and the pages of the program that
// were mapped to initialise the roles that this process does not play. Those that the agent uses
// come back from the page cache.
func shedStartup() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	debug.FreeOSMemory()
	maps, _ := os.ReadFile("/proc/self/smaps")
	var (
		start, end uintptr
		readOnly   bool
	)
	for line := range strings.Lines(string(maps)) {
		fields := strings.Fields(line)
		if !strings.HasSuffix(fields[0], ":") {
			_, err := fmt.Sscanf(fields[0], "%x-%x", &start, &end)
			readOnly = err == nil && fields[1][1] != 'w' && len(fields) > 5 && fields[5][0] == '/'
		} else if readOnly && fields[0] == "Anonymous:" && fields[1] == "0" {
			// With no page that was ever written to, the file holds all of the mapping.
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
		}
	}
}
