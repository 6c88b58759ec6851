package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/muster-fleet/muster/api"
)

const (
	// An upload that a failing server cuts off starts again, a few times.
	uploadAttempts = 5
	uploadPause    = 500 * time.Millisecond
)

// MissingFiles returns those of the files that must be uploaded.
func (c *Client) MissingFiles(ctx context.Context, files []*api.PlanFile) ([]*api.PlanFile, error) {
	missing, err := api.NewFilesClient(c.conn).FindMissingFiles(ctx, &api.FileList{Files: files})
	return missing.GetFiles(), err
}

// UploadFile returns once a majority of servers has the file, and sends nothing if that is so
// already. The file is kept for as long as a template or run refers to it, or else about an hour.
func (c *Client) UploadFile(ctx context.Context, file *api.PlanFile, content io.ReadSeeker) error {
	for attempt := 1; ; attempt++ {
		missing, err := c.MissingFiles(ctx, []*api.PlanFile{file})
		if err != nil || len(missing) == 0 {
			return err
		}
		if err = c.upload(ctx, file, content); err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if !transient(err) || attempt == uploadAttempts {
			return err
		}
		select {
		case <-time.After(uploadPause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *Client) upload(ctx context.Context, file *api.PlanFile, content io.ReadSeeker) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if _, err := content.Seek(0, io.SeekStart); err != nil {
		return err
	}
	stream, err := api.NewFilesClient(c.conn).UploadFile(ctx)
	if err != nil {
		return api.AsError(err)
	}
	if err = stream.Send(&api.FilePart{File: file}); err == nil {
		err = api.SendFile(content, stream.Send)
	}
	if err == nil || errors.Is(err, io.EOF) { // the server has ended the stream, and says why below
		_, err = stream.CloseAndRecv()
	}
	if err != nil {
		return fmt.Errorf("upload %s: %w", file.GetName(), api.AsError(err))
	}
	return nil
}
