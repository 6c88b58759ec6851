package server

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/fsm/access"
	"github.com/muster-fleet/muster/internal/atomicfile"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/server/service"
)

const (
	adminFile = "admin.json"
	caFile    = "ca.pem"
)

// founding is saved before the log exists, so that a crash at any point leaves either an empty
// folder or one whose next start finishes the job.
type founding struct {
	Command    *statepb.Founding `json:"command"`
	AdminToken string            `json:"admin_token"`
}

func (p *peer) prepareFounding() error {
	id := pki.NewID()
	ca, err := pki.NewCA(id)
	if err != nil {
		return err
	}
	token := pki.BearerToken(pki.Random())
	command := &statepb.Founding{
		Cluster: &statepb.Cluster{Id: id, Epoch: 1, CaCertificate: ca.Certificate, CaKey: ca.Key, GossipKey: pki.Random(), RootSecret: pki.Random()},
		Server:  &statepb.Node{Role: api.Rule_server, Name: p.node.Name, Id: p.node.ID, PublicKey: p.node.PublicKey(), Address: p.address},
		Admin:   &statepb.Token{Name: "admin", Role: api.Rule_admin, Hash: pki.HashToken(token), WallCreated: time.Now().UnixNano()},
	}
	credentials, err := service.Certify(access.Founded(command), command.Server)
	if err != nil {
		return err
	}
	pending, err := json.Marshal(founding{command, token})
	if err != nil {
		return err
	}
	return p.node.Found(credentials, pending)
}

// finishFounding does nothing in a cluster that is founded already.
func (p *peer) finishFounding(ctx context.Context) error {
	if p.node.Founding() == nil {
		return nil
	}
	var pending founding
	if err := json.Unmarshal(p.node.Founding(), &pending); err != nil {
		return err
	}
	if !p.replica.HasState() {
		if err := p.replica.Bootstrap(); err != nil {
			return fmt.Errorf("found the cluster: %w", err)
		}
	}
	command := &statepb.Command{Op: &statepb.Command_Access{Access: &statepb.AccessCommand{Op: &statepb.AccessCommand_Found{Found: pending.Command}}}}
	for {
		_, changed := p.replica.Leadership()
		_, err := p.replica.Write(ctx, 0, command)
		if err == nil {
			break
		}
		if !api.AsError(err).Code.Transient() {
			return fmt.Errorf("found the cluster: %w", err)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}

	ca, path := pki.PEM(pending.Command.Cluster.CaCertificate), filepath.Join(p.node.Dir, adminFile)
	if err := atomicfile.Write(filepath.Join(p.node.Dir, caFile), []byte(ca), 0o644); err != nil {
		return err
	}
	if err := (client.Context{Servers: []string{p.address}, CA: ca, Token: pending.AdminToken}).Write(path); err != nil {
		return err
	}
	p.Log.Info("founded the cluster; to use it, run: muster context import " + path)
	return p.node.Founded()
}
