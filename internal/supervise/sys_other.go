//go:build !linux

package supervise

import (
	"os"
	"syscall"
)

// Supported reports whether this system can supervise commands.
func Supported() error { return ErrUnsupported }

func adoptOrphans() error                               { return ErrUnsupported }
func dieWithParent(*syscall.SysProcAttr)                {}
func socketPair() ([2]int, error)                       { return [2]int{}, ErrUnsupported }
func syncData(*os.File) error                           { return ErrUnsupported }
func now() instant                                      { return 0 }
func newAlarm() (func(instant), <-chan struct{}, error) { return nil, nil, ErrUnsupported }
