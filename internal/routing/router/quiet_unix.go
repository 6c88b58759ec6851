//go:build unix

package router

import (
	"errors"
	"syscall"
)

// QuietCheck returns a function that reports, without waiting, whether an idle connection is still
// open and has nothing to read. A request written to one that is not would be left in doubt.
func QuietCheck(conn syscall.Conn) func() bool {
	raw, err := conn.SyscallConn()
	var (
		peeked [1]byte
		quiet  bool
	)
	peek := func(fd uintptr) {
		_, _, err := syscall.Recvfrom(int(fd), peeked[:], syscall.MSG_PEEK)
		quiet = errors.Is(err, syscall.EAGAIN)
	}
	return func() bool { return err == nil && raw.Control(peek) == nil && quiet }
}
