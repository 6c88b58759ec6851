package agent

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// A RestartError ends Run when a step has asked for a new agent.
type RestartError struct{ program string }

func (e *RestartError) Error() string { return "a step asked the agent to restart" }

// Exec turns this process into the new agent, which needs no service manager and keeps the pid.
// The data folder must have been closed.
func (e *RestartError) Exec() error {
	return fmt.Errorf("restart as %s: %w", e.program, syscall.Exec(e.program, os.Args, os.Environ()))
}

// ownProgram prefers the path that the agent was started by, which may be a link that an
// upgrade will turn to another file.
func ownProgram() (string, error) {
	resolved, err := os.Executable()
	if err != nil {
		return "", err
	}
	named, notFound := exec.LookPath(os.Args[0])
	running, noRunning := os.Stat(resolved)
	found, noFound := os.Stat(named)
	if errors.Join(notFound, noRunning, noFound) == nil && os.SameFile(running, found) {
		return filepath.Abs(named)
	}
	return resolved, nil
}
