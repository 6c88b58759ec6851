package server

import (
	"net"

	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/enroll"
	"github.com/muster-fleet/muster/server/netconf"
	"github.com/muster-fleet/muster/server/service"
)

// listenForNetconf opens the port, and notes the address at which others reach it.
func (p *peer) listenForNetconf() (net.Listener, error) {
	listener, err := enroll.ChoosePort("--netconf-listen", p.NetconfListen, netconf.Port, p.Listen).Listen(p.Log)
	if err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	if p.NetconfListen == "" || net.ParseIP(host).IsUnspecified() {
		host, _, _ = net.SplitHostPort(p.address)
	}
	p.netconfAddress = net.JoinHostPort(host, port)
	return listener, nil
}

func (p *peer) wireNetconf(core *service.Core) {
	nodepb.RegisterNetconfServer(p.rpc, service.Netconf{Core: core})
	p.netconf = netconf.New(p.rpc)
}
