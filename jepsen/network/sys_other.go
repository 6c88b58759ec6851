//go:build !linux

package network

import (
	"errors"
	"os"
	"os/exec"
)

var errNotLinux = errors.New("network faults need Linux")

// Available says why this process cannot make a network.
func Available() error { return errNotLinux }

// Isolate makes cmd fail to start.
func Isolate(cmd *exec.Cmd) { cmd.Err = errNotLinux }

func hideNamespaces() error { return errNotLinux }

func openTUN(string) (*os.File, error) { return nil, errNotLinux }
