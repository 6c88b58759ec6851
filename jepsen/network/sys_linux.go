package network

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// Available says why this process cannot make a network, or returns nil.
func Available() error {
	if os.Geteuid() != 0 {
		return errors.New("network faults need root")
	}
	for _, tool := range []string{"ip", "nft"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("network faults need iproute2 and nftables: %w", err)
		}
	}
	return nil
}

// Isolate makes cmd start with a network and mounts of its own, and die with this process.
func Isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
}

// hideNamespaces covers the folder in which ip keeps named namespaces alive with a private one.
func hideNamespaces() error {
	const folder = "/run/netns"
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	return unix.Mount("tmpfs", folder, "tmpfs", 0, "")
}

func openTUN(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), name), nil
}
