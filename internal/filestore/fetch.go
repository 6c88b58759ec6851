package filestore

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
)

// retryPause is the longest pause before a broken transfer is taken up again.
const retryPause = 500 * time.Millisecond

// A Fetcher is Fetch or FetchOwn.
type Fetcher func(context.Context, grpc.ClientConnInterface, *api.PlanFile) io.ReadCloser

// Fetch reads a file from an agent's parent. When the parent fails, it goes on from the same
// byte with the next one, until ctx ends. The content is not verified.
func Fetch(ctx context.Context, parent grpc.ClientConnInterface, file *api.PlanFile) io.ReadCloser {
	return download(ctx, parent, &nodepb.FetchRequest{File: file})
}

// FetchOwn reads one server's own copy of a file, and gives up at the first failure.
func FetchOwn(ctx context.Context, server grpc.ClientConnInterface, file *api.PlanFile) io.ReadCloser {
	return download(ctx, server, &nodepb.FetchRequest{File: file, OnlyOwn: true})
}

func download(ctx context.Context, source grpc.ClientConnInterface, request *nodepb.FetchRequest) io.ReadCloser {
	ctx, cancel := context.WithCancel(ctx)
	r, w := io.Pipe()
	go func() {
		for {
			err := receive(ctx, nodepb.NewTransferClient(source), request, w)
			if err == nil || request.GetOnlyOwn() || !api.AsError(err).GetCode().Transient() {
				w.CloseWithError(err)
				return
			}
			select {
			case <-time.After(rand.N(retryPause)):
			case <-ctx.Done():
				w.CloseWithError(fmt.Errorf("%w (after: %s)", context.Cause(ctx), api.AsError(err).GetMessage()))
				return
			}
		}
	}()
	return transfer{r, cancel}
}

// receive copies the rest of the file to w, and moves the request's offset along.
func receive(ctx context.Context, source nodepb.TransferClient, request *nodepb.FetchRequest, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stall := time.AfterFunc(limits.FileStall, cancel)
	defer stall.Stop()
	stream, err := source.Fetch(ctx, request.CloneVT())
	if err == nil {
		err = api.ReceiveFile(w, func() (*api.FilePart, error) {
			stall.Reset(limits.FileStall)
			part, err := stream.Recv()
			stall.Stop()
			request.Offset += uint64(len(part.GetData()))
			return part, err
		})
	}
	if err == nil {
		return nil
	}
	if failure := api.AsError(err); failure.GetCode() != api.Error_cancelled {
		return failure
	}
	return api.Errorf(api.Error_unavailable, "the transfer of file %q was cut off", request.GetFile().GetName())
}

type transfer struct {
	*io.PipeReader
	cancel context.CancelFunc
}

func (t transfer) Close() error {
	t.cancel()
	return t.PipeReader.Close()
}
