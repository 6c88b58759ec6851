package devcluster

import "syscall"

// childAttributes keeps Ctrl-C from the nodes, which are stopped in order, and ends them even if
// their parent is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
