package filestore

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
)

// A PartStream is where a fetched file is sent.
type PartStream = grpc.ServerStreamingServer[api.FilePart]

// Serve answers a Fetch. If the file is not here, get is called to put it into the store.
func (s *Store) Serve(request *nodepb.FetchRequest, stream PartStream, get func(context.Context, *api.PlanFile) error) error {
	file := request.GetFile()
	if err := Check(file); err != nil {
		return err
	}
	if !request.GetOnlyOwn() && !s.Has(file) {
		if err := await(file, stream, get); err != nil {
			return err
		}
	}
	if !s.Has(file) {
		return api.Errorf(api.Error_not_found, "file %q is not stored here", file.GetName())
	}
	content, err := os.Open(s.path(file))
	if err != nil {
		return err
	}
	defer content.Close()
	if offset := request.GetOffset(); offset > 0 { // the receiver still checks the whole
		return api.SendFile(io.NewSectionReader(content, int64(min(offset, file.GetSize())), int64(file.GetSize())), stream.Send)
	}
	err = api.SendFile(Verify(file, content), stream.Send)
	if api.HasCode(err, api.Error_invalid) { // this copy has rotted; make room for a good one
		return errors.Join(err, os.Remove(s.path(file)))
	}
	return err
}

// await gets the file, and meanwhile shows the caller that this node is alive.
func await(file *api.PlanFile, stream PartStream, get func(context.Context, *api.PlanFile) error) error {
	ctx, done := stream.Context(), make(chan error, 1)
	go func() { done <- get(ctx, file) }()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(limits.FileStall / 3):
			_ = stream.Send(&api.FilePart{}) // a broken stream ends ctx
		}
	}
}

// A Relay serves files to its children, fetching each from its own parent once.
type Relay struct {
	Cache  *Store
	Parent grpc.ClientConnInterface
}

// Run deletes what has not been asked for lately, until ctx ends.
func (r *Relay) Run(ctx context.Context, log hclog.Logger) {
	for {
		if err := r.Cache.Collect(); err != nil {
			log.Warn("cannot delete cached files", "error", err)
		}
		select {
		case <-time.After(limits.FileGrace / 10):
		case <-ctx.Done():
			return
		}
	}
}

// Fetch implements the Transfer service.
func (r *Relay) Fetch(request *nodepb.FetchRequest, stream PartStream) error {
	err := r.Cache.Serve(request, stream, func(ctx context.Context, file *api.PlanFile) error {
		return r.Cache.Pull(ctx, file, Fetch, r.Parent)
	})
	if !api.HasCode(err, api.Error_too_large) {
		return err
	}
	// The relay's disk is too small, which is no reason to fail its children.
	content := download(stream.Context(), r.Parent, request)
	defer content.Close()
	return api.SendFile(content, stream.Send)
}
