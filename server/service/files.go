package service

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/muster-fleet/muster/api"
)

// Files serves api.Files.
type Files struct{ *Core }

// FindMissingFiles returns the files that must be uploaded.
func (s Files) FindMissingFiles(ctx context.Context, request *api.FileList) (*api.FileList, error) {
	missing, err := s.Files.Missing(ctx, request.Files)
	return &api.FileList{Files: missing}, err
}

// UploadFile stores a file here, and then on a majority.
func (s Files) UploadFile(stream api.Files_UploadFileServer) error {
	first, err := stream.Recv()
	if errors.Is(err, io.EOF) || (err == nil && first.File == nil) {
		return api.Errorf(api.Error_invalid, "the first part of an upload must give the file's checksum and size")
	} else if err != nil {
		return err
	}
	rest, parts := io.Pipe()
	defer rest.Close()
	go func() { parts.CloseWithError(api.ReceiveFile(parts, stream.Recv)) }()
	if err := s.Files.Store.Put(first.File, io.MultiReader(bytes.NewReader(first.Data), rest)); err != nil {
		return err
	}
	if err := s.Files.Secure(stream.Context(), []*api.PlanFile{first.File}); err != nil {
		return err
	}
	return stream.SendAndClose(first.File)
}
