package server

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/gossip"
	"github.com/muster-fleet/muster/internal/enroll"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/server/controller/liveness"
	"github.com/muster-fleet/muster/server/replica"
	"github.com/muster-fleet/muster/server/service"
)

const (
	// followPause spaces attempts at a controller that is named and does not answer.
	followPause = 20 * time.Millisecond
	seedPause   = time.Second
)

func (p *peer) gossipPort() enroll.Port {
	return enroll.ChoosePort("--gossip-listen", p.GossipListen, enroll.ServerGossipPort, p.Listen)
}

func (p *peer) checkHostSettings() error {
	return cmp.Or(
		limits.CheckDuration("--heartbeat", p.Heartbeat, limits.MinHeartbeat, limits.MaxHeartbeat),
		limits.CheckDuration("--disconnected-limit", p.DisconnectedLimit, time.Second, limits.Duration),
		p.gossipPort().Check(),
	)
}

// wireHosts starts gossip, which the caller must close, and joins this server to the tree of agents.
func (p *peer) wireHosts(core *service.Core) (err error) {
	var advertise string
	if p.Advertise != "" {
		advertise, _, _ = net.SplitHostPort(p.address)
	}
	if p.gossip, err = p.node.Gossip(p.gossipPort(), advertise, p.Log); err != nil {
		return err
	}
	p.gossipAddress = p.gossip.Self().Address
	p.hub = fanout.NewHub(directory{p.replica}, p.Heartbeat)
	core.Hub = p.hub
	nodepb.RegisterTreeServer(p.rpc, p.hub)
	api.RegisterHostsServer(p.rpc, service.Hosts{Core: core, Gossip: p.gossip})
	p.tasks = append(p.tasks, p.followController, p.seedGossip, func(ctx context.Context) error {
		p.hub.Run(ctx)
		return nil
	})
	p.loops = append(p.loops, liveness.Config{Gossip: p.gossip, Heartbeat: p.Heartbeat, DisconnectedLimit: p.DisconnectedLimit}.Run)
	return nil
}

// followController keeps the hub attached to whichever server leads, this one included.
func (p *peer) followController(ctx context.Context) error {
	for ctx.Err() == nil {
		leadership, changed := p.replica.Leadership()
		term, cancel := context.WithCancel(ctx)
		go func() {
			defer cancel()
			for now := leadership; now.Term == leadership.Term && now.LeaderID == leadership.LeaderID; now, changed = p.replica.Leadership() {
				select {
				case <-changed:
				case <-term.Done():
					return
				}
			}
		}()
		for leadership.LeaderID != "" && term.Err() == nil {
			conn, err := p.rpc.Peer(leadership.LeaderID, leadership.LeaderAddress)
			if err == nil {
				conn.ResetConnectBackoff()
				err = p.hub.Follow(term, conn)
			}
			p.Log.Debug("not attached to the controller", "error", err)
			select {
			case <-term.Done():
			case <-time.After(followPause):
			}
		}
		<-term.Done()
	}
	return nil
}

// seedGossip has this server keep rejoining the others, and one host that it misses and that should be
// alive: nobody else rejoins a server that restarts before it is declared dead.
func (p *peer) seedGossip(ctx context.Context) error {
	for {
		var strays []gossip.Member
		for host := range p.replica.View().Hosts.All() {
			member := gossip.Member{Name: enroll.GossipName(api.Rule_agent, host.Name), Address: host.Attachment.GetFacts().GetGossipAddress()}
			if host.Status != api.Host_Down && host.Status != api.Host_Removed && !host.SaidGoodbye && member.Address != "" && !p.gossip.Alive(member.Name) {
				strays = append(strays, member)
			}
		}
		seeds := enroll.GossipSeeds(directory{p.replica}.Servers())
		if len(strays) > 0 {
			seeds = append(seeds, strays[rand.N(len(strays))])
		}
		p.gossip.SetSeeds(seeds)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(seedPause):
		}
	}
}

// directory shows the tree this server's copy of the state.
type directory struct{ replica *replica.Replica }

func (directory) Caller(ctx context.Context) *nodepb.LinkPeer {
	caller := service.CallOf(ctx).Caller
	return &nodepb.LinkPeer{Name: caller.Name, Id: caller.Id}
}

func (d directory) Admit(agent *nodepb.LinkPeer) error {
	return d.replica.View().AdmitAgent(agent.Name, agent.Id)
}

func (d directory) Secret(agent *nodepb.LinkPeer) []byte {
	return d.replica.View().Access.NodeSecret(agent.Id)
}

func (d directory) Agents() int { return d.replica.View().Access.Agents() }

func (d directory) Epoch() uint64 { return d.replica.View().Access.Cluster().Epoch }

func (d directory) Servers() (servers []*nodepb.LinkParent) {
	for _, server := range d.replica.View().Access.Servers() {
		servers = append(servers, &nodepb.LinkParent{Name: server.Name, Address: server.Address, GossipAddress: server.GossipAddress})
	}
	return servers
}
