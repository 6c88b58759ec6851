//go:build !unix

package router

import "syscall"

// QuietCheck cannot tell here whether an idle connection is still open, and takes it to be.
func QuietCheck(syscall.Conn) func() bool { return func() bool { return true } }
