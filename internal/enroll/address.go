package enroll

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"

	"github.com/muster-fleet/muster/api"
)

// ServerPort serves the API and Raft unless another is given.
const ServerPort = "7420"

// WithPort completes an address that names only a host.
func WithPort(address, port string) string {
	address = strings.TrimSpace(address)
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), port)
}

// Listen opens the TCP port that the named flag gave.
func Listen(address, flag string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("the address %s is already in use; stop what listens there, or choose another with %s", address, flag)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return listener, nil
}

// Advertised returns the HOST:PORT at which others reach a node. What advertise leaves out comes
// from the address that it listens on, or, if that is every interface, from the first of those.
func Advertised(advertise, listening string) (string, error) {
	host, port, err := net.SplitHostPort(listening)
	if err != nil {
		return "", err
	}
	if advertise == "" && (host == "" || net.ParseIP(host).IsUnspecified()) {
		host = firstAddress()
	}
	address := WithPort(cmp.Or(advertise, host), port)
	if host, _, _ = net.SplitHostPort(address); host == "" || net.ParseIP(host).IsUnspecified() {
		return "", api.Errorf(api.Error_invalid, "--advertise %s is no address that another machine can dial; give this one's name or IP address", advertise)
	}
	return address, nil
}

func firstAddress() string {
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			return network.IP.String()
		}
	}
	return "127.0.0.1"
}
