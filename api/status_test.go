package api_test

import (
	"testing"

	"github.com/muster-fleet/muster/api"
)

func TestAClusterWithoutALeaderIsNotHealthy(t *testing.T) {
	status := &api.Status{Servers: []*api.Server{{Name: "a", Healthy: true}, {Name: "b", Healthy: true}, {Name: "c", Healthy: true}}}
	if err := status.CheckHealthy(3); !api.HasCode(err, api.Error_unavailable) {
		t.Errorf("without a leader: %v", err)
	}
	status.Leader = "a"
	if err := status.CheckHealthy(3); err != nil {
		t.Errorf("with a leader: %v", err)
	}
}
