package service

import (
	"cmp"
	"context"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/internal/workflow"
	"github.com/muster-fleet/muster/server/controller/lockstep"
)

// runIDBytes makes an id short enough to type. Agents remember ids, so none may come twice.
const runIDBytes = 6

// prepare makes the command that starts a run: every judgement is made here, and the log records it.
func (s Runs) prepare(ctx context.Context, state *fsm.State, request *api.StartRunRequest) (*statepb.RunCommand, error) {
	if err := checkStart(request); err != nil {
		return nil, err
	}
	spec := &statepb.RunSpec{
		Id: hex.EncodeToString(pki.Random()[:runIDBytes]), Selector: request.Selector, Options: cmp.Or(request.Options, &api.RunOptions{}),
	}
	if line := request.Command; line != nil {
		spec.Plan = workflow.Command(line.Argv, cmp.Or(line.Timeout.AsDuration(), workflow.DefaultTimeout))
		spec.Plan.Rollout.MaxFailures = &api.HostCount{Amount: &api.HostCount_Percent{Percent: 100}}
	} else {
		compiled, err := s.compile(ctx, state, request.Workflow)
		if err != nil {
			return nil, err
		}
		spec.Plan = compiled.Plan
		if spec.SealedSecrets, err = lockstep.Seal(state, spec.Id, compiled.Secrets); err != nil {
			return nil, err
		}
	}
	if err := target(state, spec); err != nil {
		return nil, err
	}
	voters, err := s.votersFor(ctx, state, spec)
	return &statepb.RunCommand{Op: &statepb.RunCommand_Start{Start: spec}, Voters: voters}, err
}

func (s Runs) votersFor(ctx context.Context, state *fsm.State, spec *statepb.RunSpec) (*statepb.Voters, error) {
	if !lockstep.TargetsServer(state, spec) {
		return nil, nil
	}
	return lockstep.Voters(ctx, s.Replica)
}

func checkStart(request *api.StartRunRequest) error {
	line, options := request.Command, request.Options
	switch {
	case (line == nil) == (request.Workflow == nil):
		return api.Errorf(api.Error_invalid, "a run needs either a workflow or a command")
	case line != nil && (len(line.Argv) == 0 || line.Argv[0] == ""):
		return api.Errorf(api.Error_invalid, "the command is empty")
	case slices.ContainsFunc(line.GetArgv(), func(arg string) bool { return strings.ContainsRune(arg, 0) }):
		return api.Errorf(api.Error_invalid, "an argument of the command holds a NUL byte, which no program can be given")
	case options.GetMaxFailures().GetPercent() > 100:
		return api.Errorf(api.Error_invalid, "max_failures cannot be above 100%%")
	}
	return cmp.Or(
		limits.CheckDuration("the timeout", line.GetTimeout().AsDuration(), 0, limits.Duration),
		limits.CheckDuration("the time after which a host is unreachable", run.UnreachableAfter(options), limits.MinUnreachableAfter, limits.Duration),
	)
}

// target fixes a run's hosts.
func target(state *fsm.State, spec *statepb.RunSpec) error {
	records, err := state.Hosts.Select(spec.Selector)
	if err != nil {
		return err
	}
	hosts := make([]selector.Host, len(records))
	for i, record := range records {
		if record.Status == api.Host_Removed {
			return api.Errorf(api.Error_conflict, "host %s has been removed, so nothing can run there", record.Name)
		}
		hosts[i] = host.Subject(record)
	}
	return run.Prepare(spec, hosts)
}
