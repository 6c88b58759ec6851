package disk

import (
	"os"
	"syscall"
)

// dataFile syncs a file's content without its timestamps.
type dataFile struct{ *os.File }

func (f dataFile) Sync() error {
	return os.NewSyscallError("fdatasync", syscall.Fdatasync(int(f.Fd())))
}
