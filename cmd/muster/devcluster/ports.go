package devcluster

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
)

// Ports come from below the range that the kernel gives to outgoing connections, so that none is
// taken while its node is down.
const (
	firstPort = 15000
	lastPort  = 32000
	portTries = 1000
)

// ReservePort returns a loopback port that is free for TCP and UDP. Other clusters on this machine
// keep off it until the reservation is closed, since that holds the even port below it.
func ReservePort() (string, io.Closer, error) {
	for range portTries {
		marker := firstPort + 2*rand.N((lastPort-firstPort)/2)
		reservation, err := net.Listen("tcp", net.JoinHostPort(loopback, strconv.Itoa(marker)))
		if err != nil {
			continue
		}
		if port := strconv.Itoa(marker + 1); free(net.JoinHostPort(loopback, port)) {
			return port, reservation, nil
		}
		reservation.Close()
	}
	return "", nil, errors.New("no port is free on the loopback")
}

func free(address string) bool {
	// A child that was forked meanwhile would hold these sockets for a moment after they are closed.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return false
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", address)
	return err == nil && udp.Close() == nil
}
