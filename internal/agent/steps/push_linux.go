package steps

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// act does work on files with the account's rights, so that a link in a folder of theirs
// cannot lead the agent where they may not write.
func (a *account) act(work func() error) error {
	if a == nil {
		return work()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // These calls change one thread, which ends with the goroutine.
		groups := make([]int, len(a.groups))
		for i, group := range a.groups {
			groups[i] = int(group)
		}
		err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(a.gid), unix.Setfsuid(a.uid))
		if uid, _ := unix.SetfsuidRetUid(-1); err != nil || uid != a.uid { // setfsuid fails silently
			done <- fmt.Errorf("the agent is not allowed to act as %s", a.name)
			return
		}
		done <- work()
	}()
	return <-done
}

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
