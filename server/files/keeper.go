// Package files keeps the files of templates and runs on every server, outside the log.
// A server only ever pulls: what the state refers to, and what another asks it to hold.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/filestore"
	"github.com/muster-fleet/muster/internal/limits"
)

// A Server is a member of the cluster.
type Server struct {
	Name  string
	Voter bool
	Conn  grpc.ClientConnInterface // nil for this one
}

// A Cluster is what a Keeper knows of its surroundings.
type Cluster interface {
	Servers() ([]Server, error)
	// Needed returns the files that this server's state refers to.
	Needed() []*api.PlanFile
	HasLeader() bool
}

// A Keeper is one server's part in that. It serves nodepb.Transfer and nodepb.Replicas.
type Keeper struct {
	Store   *filestore.Store
	Cluster Cluster
	Log     hclog.Logger
}

// Fetch sends a file to an agent, a relay or another server.
func (k *Keeper) Fetch(request *nodepb.FetchRequest, stream filestore.PartStream) error {
	return k.Store.Serve(request, stream, k.obtain)
}

// Open reads a file on this server, copying it from another first if need be.
func (k *Keeper) Open(ctx context.Context, file *api.PlanFile) (io.ReadCloser, error) {
	if err := k.obtain(ctx, file); err != nil {
		return nil, err
	}
	return k.Store.Read(file)
}

func (k *Keeper) obtain(ctx context.Context, file *api.PlanFile) error {
	lacking, err := k.Hold(ctx, &api.FileList{Files: []*api.PlanFile{file}})
	if err == nil && len(lacking.GetFiles()) > 0 {
		err = api.Errorf(api.Error_not_found, "no server that answers has file %q", file.GetName())
	}
	return err
}

// Check returns the files that this server lacks.
func (k *Keeper) Check(_ context.Context, list *api.FileList) (*api.FileList, error) {
	return &api.FileList{Files: k.lacking(list.GetFiles())}, nil
}

func (k *Keeper) lacking(files []*api.PlanFile) []*api.PlanFile {
	return slices.DeleteFunc(slices.Clone(files), k.Store.Has)
}

// Hold copies the files that this server lacks from whichever others have them. It returns
// those that none has, or an error if one could not be copied.
func (k *Keeper) Hold(ctx context.Context, list *api.FileList) (*api.FileList, error) {
	files := k.lacking(list.GetFiles())
	if len(files) == 0 {
		return &api.FileList{}, nil
	}
	servers, err := k.Cluster.Servers()
	if err != nil {
		return nil, err
	}
	failures := map[string]error{}
	for answer := range ask(ctx, servers, files, k.check) {
		for _, file := range files {
			if answer.err == nil && answer.Conn != nil && !answer.lacks[file.GetSha256()] {
				failures[file.GetSha256()] = k.Store.Pull(ctx, file, filestore.FetchOwn, answer.Conn)
			}
		}
		if files = k.lacking(files); len(files) == 0 {
			break
		}
	}
	for _, file := range files {
		if err := failures[file.GetSha256()]; err != nil {
			return nil, err
		}
	}
	return &api.FileList{Files: files}, nil
}

// Run repairs and collects until ctx ends.
func (k *Keeper) Run(ctx context.Context) error {
	following := time.Now()
	var complaint string
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(limits.FileRepair):
		}
		if !k.Cluster.HasLeader() {
			following = time.Now()
		}
		err := k.tend(ctx, time.Since(following) > limits.FileSettle)
		if now := fmt.Sprint(err); now != complaint && ctx.Err() == nil {
			if complaint = now; err != nil {
				k.Log.Warn("this server does not have every file", "error", err)
			}
		}
	}
}

// tend counts as a use of every file that is needed, so Collect takes only the others.
func (k *Keeper) tend(ctx context.Context, collect bool) error {
	needed := &api.FileList{Files: k.lacking(k.Cluster.Needed())}
	var uncollected error
	if collect {
		uncollected = k.Store.Collect()
	}
	lacking, err := k.Hold(ctx, needed)
	if files := lacking.GetFiles(); len(files) > 0 {
		err = fmt.Errorf("no server that answers has %q (%d files in all)", files[0].GetName(), len(files))
	}
	return errors.Join(err, uncollected)
}
