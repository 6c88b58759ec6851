// Package network gives each process a network namespace of its own, and breaks the links between them.
//
// The calling process is the router. It must have been started through Isolate, so that every
// address, rule and namespace here is invisible to the machine, and goes when its processes do,
// however they end.
package network

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
)

const (
	subnet = "10.77.0.0/24"
	router = "10.77.0.1"
	// slowDevice is the delay line, and slowTable the routing table that leads into it.
	slowDevice = "slow"
	slowTable  = "100"
)

// Hub is the address of this process, which no Cut takes from anybody.
const Hub = router

// Network is a star of namespaces around this process. Add must not run beside other methods.
type Network struct {
	addresses map[string]string
	line      *delayLine
}

// New sets up the router.
func New() (*Network, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, device := range interfaces {
		if device.Flags&net.FlagUp != 0 {
			return nil, errors.New("refusing to change a network that is in use; the suite makes a namespace of its own")
		}
	}
	if err := hideNamespaces(); err != nil {
		return nil, err
	}
	for setting, value := range map[string]string{"ip_forward": "1", "conf/all/rp_filter": "0", "conf/default/rp_filter": "0"} {
		if err := os.WriteFile("/proc/sys/net/ipv4/"+setting, []byte(value), 0); err != nil {
			return nil, err
		}
	}
	device, err := openTUN(slowDevice)
	if err != nil {
		return nil, fmt.Errorf("make a TUN device: %w", err)
	}
	n := &Network{addresses: map[string]string{}, line: newDelayLine(device)}
	if err := ip(nil,
		"link set lo up",
		"address add "+router+"/32 dev lo",
		"link set "+slowDevice+" up",
		"route add "+subnet+" dev "+slowDevice+" table "+slowTable,
		"rule add pref 10 iif "+slowDevice+" lookup main",
	); err != nil {
		return nil, err
	}
	return n, nft("add table ip muster", "add chain ip muster cuts { type filter hook forward priority 0; }")
}

// Add makes a namespace, whose only route is to the others. It returns its address, and the words
// that run a command in it.
func (n *Network) Add(name string) (address string, wrapper []string, err error) {
	address = fmt.Sprintf("10.77.0.%d", len(n.addresses)+10)
	n.addresses[name] = address
	if err := ip(nil,
		"netns add "+name,
		"link add "+name+" type veth peer name eth0 netns "+name,
		"link set "+name+" up",
		"route add "+address+" dev "+name+" src "+router,
	); err != nil {
		return "", nil, err
	}
	return address, []string{"ip", "netns", "exec", name}, ip([]string{"-netns", name},
		"link set lo up",
		"link set eth0 up",
		"address add "+address+" peer "+router+" dev eth0",
		"route add "+subnet+" via "+router,
	)
}

// Cut silently drops every packet from one group to another, whatever its port or protocol.
func (n *Network) Cut(from, to []string) error {
	return nft(fmt.Sprintf("add rule ip muster cuts ip saddr {%s} ip daddr {%s} drop", n.list(from), n.list(to)))
}

// Mend undoes every Cut.
func (n *Network) Mend() error { return nft("flush chain ip muster cuts") }

// Degrade sends all packets from and to the named through a bad link, until restore is called.
func (n *Network) Degrade(names []string, link Link) (restore func() error, err error) {
	n.line.link.Store(&link)
	rules := func(verb string) error {
		var commands []string
		for _, name := range names {
			for _, direction := range []string{"from", "to"} {
				commands = append(commands, fmt.Sprintf("rule %s pref 20 %s %s lookup %s", verb, direction, n.addresses[name], slowTable))
			}
		}
		return ip(nil, commands...)
	}
	return func() error { return rules("delete") }, rules("add")
}

// Degraded returns how many packets bad links have delayed and lost so far.
func (n *Network) Degraded() (delayed, lost int64) { return n.line.delayed.Load(), n.line.lost.Load() }

func (n *Network) list(names []string) string {
	addresses := make([]string, len(names))
	for i, name := range names {
		addresses[i] = n.addresses[name]
	}
	return strings.Join(addresses, ",")
}

func ip(flags []string, commands ...string) error {
	return script(exec.Command("ip", append(flags, "-batch", "-")...), commands)
}

func nft(commands ...string) error { return script(exec.Command("nft", "-f", "-"), commands) }

func script(cmd *exec.Cmd, lines []string) error {
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %q: %w: %s", cmd.Args[0], lines, err, output)
	}
	return nil
}
