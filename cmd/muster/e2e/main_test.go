// Package e2e tests the built binary as its users meet it.
package e2e

import (
	"testing"

	"github.com/muster-fleet/muster/cmd/muster/clustertest"
)

func TestMain(m *testing.M) { clustertest.Main(m) }
