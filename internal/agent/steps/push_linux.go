package steps

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// createUnnamed opens a file that appears at path only when name is called,
// so that nothing is left behind if the agent is killed before.
func createUnnamed(path string) (file *os.File, name func() error, err error) {
	if file, err = os.OpenFile(filepath.Dir(path), os.O_WRONLY|unix.O_TMPFILE, 0o600); err != nil {
		return createNamed(path)
	}
	return file, func() error {
		open := fmt.Sprintf("/proc/self/fd/%d", file.Fd())
		return os.NewSyscallError("link", unix.Linkat(unix.AT_FDCWD, open, unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW))
	}, nil
}
