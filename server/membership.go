package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/internal/version"
	"github.com/muster-fleet/muster/server/replica"
)

const (
	joinPause = 100 * time.Millisecond
	// joinAttempt moves a joining server on from one that does not answer. Its catch-up goes on.
	joinAttempt = 30 * time.Second
)

func (p *peer) checkMode() error {
	dir, joining := p.node.Dir, len(p.Invitation.Servers) > 0
	_, noLog := os.Stat(filepath.Join(dir, "raft"))
	switch {
	case p.Init && joining:
		return api.Errorf(api.Error_invalid, "--init founds a new cluster and --join joins one; give only one of them")
	case p.Init && p.node.Enrolled():
		return fmt.Errorf("the data folder %s already holds a cluster; start without --init, which is for the very first start only", dir)
	case !p.node.Enrolled() && noLog == nil:
		return fmt.Errorf("the data folder %s holds a log but not the node.json that it belongs to; restore that file, or use an empty folder", dir)
	case !p.Init && !joining && !p.node.Enrolled():
		return api.Errorf(api.Error_invalid, "the data folder %s belongs to no cluster; found one with --init, or join one with --join ADDRESS --token-file FILE", dir)
	case p.node.Seated() && noLog != nil:
		// Under its old id it would forget its votes and the entries that it had acknowledged.
		return fmt.Errorf("the data folder %s has lost its log; empty the folder, and join again as a new server", dir)
	}
	return nil
}

func (p *peer) enrol(ctx context.Context) error {
	if p.Init {
		return p.prepareFounding()
	}
	p.Invitation.Address = p.address
	return p.node.Join(ctx, p.Invitation, p.Log)
}

// takeSeat tells the leader where this server is, which also makes a new one a voter.
func (p *peer) takeSeat(ctx context.Context) error {
	if err := p.node.TakeSeat(); err != nil {
		return err
	}
	if err := p.finishFounding(ctx); err != nil {
		return err
	}
	request := &nodepb.JoinRequest{Address: p.address, GossipAddress: p.gossipAddress, NetconfAddress: p.netconfAddress, Version: version.Version}
	for attempt := 0; ctx.Err() == nil; attempt++ {
		err := p.askToJoin(ctx, attempt, request)
		if err == nil {
			p.Log.Info("this server is a voting member of the cluster")
			return nil
		}
		if code := api.AsError(err).Code; code == api.Error_unauthenticated || code == api.Error_exists || code == api.Error_invalid {
			return fmt.Errorf("join the cluster: %w", api.AsError(err))
		}
		p.Log.Debug("not yet a member", "error", err)
		select {
		case <-ctx.Done():
		case <-time.After(joinPause):
		}
	}
	return nil
}

func (p *peer) askToJoin(ctx context.Context, attempt int, request *nodepb.JoinRequest) error {
	servers := p.node.Credentials().Servers
	address := servers[attempt%len(servers)]
	if leadership, _ := p.replica.Leadership(); leadership.LeaderID != "" {
		address = p.address
	}
	conn, err := p.rpc.Peer("", address)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, joinAttempt)
	defer cancel()
	_, err = nodepb.NewMembershipClient(conn).Join(ctx, request)
	return err
}

// rememberServers keeps the list of servers current in the data folder, and in the admin's context
// if that is still there, so that both outlive any one server.
func (p *peer) rememberServers(ctx context.Context) error {
	changed, stop := p.replica.Subscribe(replica.Interest{Topic: api.Event_server})
	defer stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
		var addresses []string
		for _, server := range p.replica.View().Access.Servers() {
			addresses = append(addresses, server.Address)
		}
		if len(addresses) == 0 {
			continue
		}
		slices.Sort(addresses)
		if err := errors.Join(p.node.SetServers(addresses), p.updateAdminContext(addresses)); err != nil {
			p.Log.Warn("cannot save the list of servers", "error", err)
		}
	}
}

func (p *peer) updateAdminContext(addresses []string) error {
	path := filepath.Join(p.node.Dir, adminFile)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	admin, err := client.ReadContext(path)
	if err != nil || admin.Fixed || slices.Equal(admin.Servers, addresses) {
		return err
	}
	admin.Servers = addresses
	return admin.Write(path)
}
