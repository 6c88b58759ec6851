package server

import (
	"path/filepath"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/filestore"
	"github.com/muster-fleet/muster/server/files"
	"github.com/muster-fleet/muster/server/service"
)

// wireFiles opens the file store, and registers what serves and keeps it.
func (p *peer) wireFiles(core *service.Core) error {
	store, err := filestore.Open(filepath.Join(p.node.Dir, "files"))
	if err != nil {
		return err
	}
	core.Files = &files.Keeper{Store: store, Cluster: fileCluster{p}, Log: p.Log}
	api.RegisterFilesServer(p.rpc, service.Files{Core: core})
	nodepb.RegisterTransferServer(p.rpc, core.Files)
	nodepb.RegisterReplicasServer(p.rpc, core.Files)
	p.tasks = append(p.tasks, core.Files.Run)
	return nil
}

// fileCluster is the cluster as the file keeper sees it.
type fileCluster struct{ *peer }

func (c fileCluster) Servers() (servers []files.Server, err error) {
	voters := c.replica.Voters()
	for _, node := range c.replica.View().Access.Servers() {
		server := files.Server{Name: node.Name, Voter: slices.Contains(voters, node.Id)}
		if node.Id != c.node.ID {
			if server.Conn, err = c.rpc.Peer(node.Id, node.Address); err != nil {
				return nil, err
			}
		}
		servers = append(servers, server)
	}
	return servers, nil
}

func (c fileCluster) Needed() []*api.PlanFile {
	state := c.replica.View()
	needed := state.Templates.Files()
	for run := range state.Runs.All() {
		needed = append(needed, run.Spec.Plan.GetFiles()...)
	}
	return needed
}

func (c fileCluster) HasLeader() bool {
	leadership, _ := c.replica.Leadership()
	return leadership.LeaderID != ""
}
