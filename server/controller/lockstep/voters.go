package lockstep

import (
	"context"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/server/controller"
	"github.com/muster-fleet/muster/server/replica"
)

// TargetsServer reports whether a run may change the machine of a server: a host of the same name.
func TargetsServer(state *fsm.State, spec *statepb.RunSpec) bool {
	return !spec.Options.GetReadOnly() && slices.ContainsFunc(state.Access.Servers(), func(server *statepb.Node) bool {
		_, found := slices.BinarySearch(spec.Hosts, server.Name)
		return found
	})
}

// Voters asks each voting server how it is.
func Voters(ctx context.Context, r *replica.Replica) (*statepb.Voters, error) {
	members, err := r.Servers(ctx)
	if err != nil {
		return nil, replica.Translate(err)
	}
	leadership, _ := r.Leadership()
	voters := &statepb.Voters{}
	for _, node := range r.View().Access.Servers() {
		for _, member := range members {
			if member.ID == node.Id && member.Voter {
				voters.Servers = append(voters.Servers, &statepb.Voters_Voter{Name: node.Name, Healthy: member.Reachable && member.Term == leadership.Term})
			}
		}
	}
	return voters, nil
}

// WatchVoters keeps the voters' health in the log while some run may take one of them out.
func WatchVoters(ctx context.Context, term *controller.Term) {
	for {
		select {
		case <-time.After(limits.BlockedRecheck):
		case <-ctx.Done():
			return
		}
		if err := updateVoters(ctx, term); err != nil {
			term.Log.Debug("cannot record the health of the voters", "error", err)
		}
	}
}

func updateVoters(ctx context.Context, term *controller.Term) error {
	state := term.View()
	for r := range state.Runs.Active() {
		if !TargetsServer(state, r.Spec) {
			continue
		}
		voters, err := Voters(ctx, term.Replica)
		if err == nil && !voters.EqualVT(state.Runs.Voters()) {
			_, err = term.Commit(ctx, &statepb.Command{Op: &statepb.Command_Run{Run: &statepb.RunCommand{Voters: voters}}})
		}
		return err
	}
	return nil
}
