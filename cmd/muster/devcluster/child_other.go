//go:build !linux

package devcluster

import "syscall"

// childAttributes keeps Ctrl-C from the nodes, which are stopped in order.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
