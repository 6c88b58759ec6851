package client_test

import (
	"context"
	"log"
	"os"
	"testing"
	"time"

	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// TestMain gives the examples a real cluster, as `muster dev` would.
func TestMain(m *testing.M) {
	dir := must(os.MkdirTemp("", "muster-examples-"))
	defer os.RemoveAll(dir)
	binary := must(devcluster.Build(dir))
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	cluster := must(devcluster.Start(ctx, devcluster.Options{Binary: binary, Dir: dir, Servers: 1, Hosts: 2}))
	defer cluster.Kill()
	if err := os.Setenv("MUSTER_CONTEXT", cluster.ContextFile()); err != nil {
		log.Panic(err)
	}
	m.Run()
}
