package client_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
)

// interrupting ends a context when an upload begins.
type interrupting struct {
	io.Reader
	cancel context.CancelFunc
}

func (i interrupting) Seek(int64, int) (int64, error) {
	i.cancel()
	return 0, nil
}

func TestAnInterruptedUploadReturnsTheErrorOfItsContext(t *testing.T) {
	c := must(client.Open(t.Context()))
	defer c.Close()
	const content = "never stored"
	file := &api.PlanFile{Name: "f", Sha256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Size: uint64(len(content))}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := c.UploadFile(ctx, file, interrupting{strings.NewReader(content), cancel}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
