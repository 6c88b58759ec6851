package supervise

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Supported reports whether this system can supervise commands.
func Supported() error { return nil }

// adoptOrphans makes this process the parent of every descendant whose own parent exits.
func adoptOrphans() error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

// dieWithParent has the kernel kill the new process when the thread that started it ends.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

func socketPair() ([2]int, error) {
	return unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
}

// syncData skips the file's times, and with them a commit of the file system's journal.
func syncData(file *os.File) error { return unix.Fdatasync(int(file.Fd())) }

func now() instant {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &t) // fails only for an unknown clock
	return instant(t.Nano())
}

// newAlarm returns a timer on the boot clock. Go's own timers stand still during suspend.
// It may ring for a time that has since been replaced.
func newAlarm() (set func(instant), ring <-chan struct{}, err error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_BOOTTIME, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, nil, os.NewSyscallError("timerfd_create", err)
	}
	rings := make(chan struct{})
	go func() {
		timer := os.NewFile(uintptr(fd), "alarm")
		for count := make([]byte, 8); ; rings <- struct{}{} {
			_, _ = timer.Read(count) // after a failure, the listener reads the clock early
		}
	}()
	return func(t instant) {
		spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(t, 1)))} // 0 would disarm it
		_ = unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME, &spec, nil)       // fails only for bad arguments
	}, rings, nil
}
