package service

import (
	"context"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/gossip"
	"github.com/muster-fleet/muster/internal/enroll"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/server/placement"
	"github.com/muster-fleet/muster/server/replica"
)

var errNoController = api.Errorf(api.Error_unavailable, "this server is not the controller")

// Hosts serves api.Hosts.
type Hosts struct {
	*Core
	Gossip *gossip.Pool
}

// ListHosts lists the hosts that a selector matches, or every record.
func (s Hosts) ListHosts(ctx context.Context, request *api.ListHostsRequest) (*api.ListHostsResponse, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	records := state.Hosts.All()
	if request.Selector != "" {
		selected, err := state.Hosts.Select(request.Selector)
		if err != nil {
			return nil, err
		}
		records = slices.Values(selected)
	}
	response := &api.ListHostsResponse{Revision: state.Revision()}
	for record := range records {
		response.Hosts = append(response.Hosts, host.Describe(record))
	}
	return response, nil
}

// GetHost adds the host's history, and what the controller sees of it now.
func (s Hosts) GetHost(ctx context.Context, request *api.GetHostRequest) (*api.Host, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	record, err := state.Hosts.Find(request.Name)
	if err != nil {
		return nil, err
	}
	described := host.Describe(record)
	described.History = state.Hosts.History(record.Name)
	if root := s.Hub.Root(); root != nil && !CallOf(ctx).Stale && record.Attachment != nil && record.Status != api.Host_Removed {
		described.Contact = &api.HostContact{GossipMember: s.Gossip.Alive(enroll.GossipName(api.Rule_agent, record.Name))}
		if evidence := root.Evidence(record.Name); evidence.Heard() {
			described.Contact.Stream = api.HostContact_heard
		} else if evidence.Open() {
			described.Contact.Stream = api.HostContact_silent
		}
	}
	return described, nil
}

// AddHosts records hosts ahead of their agents.
func (s Hosts) AddHosts(ctx context.Context, request *api.AddHostsRequest) (*api.HostNames, error) {
	return s.change(ctx, &statepb.HostCommand{Op: &statepb.HostCommand_Add{Add: request}},
		checkHostNames(request.Names), selector.CheckLabels(request.Labels))
}

// RemoveHosts shuts hosts out.
func (s Hosts) RemoveHosts(ctx context.Context, request *api.HostNames) (*api.HostNames, error) {
	return s.change(ctx, &statepb.HostCommand{Op: &statepb.HostCommand_Remove{Remove: request}}, checkHostNames(request.Names))
}

// PurgeHosts deletes records.
func (s Hosts) PurgeHosts(ctx context.Context, request *api.HostNames) (*api.HostNames, error) {
	return s.change(ctx, &statepb.HostCommand{Op: &statepb.HostCommand_Purge{Purge: request}}, checkHostNames(request.Names))
}

// LabelHosts sets and removes labels.
func (s Hosts) LabelHosts(ctx context.Context, request *api.LabelHostsRequest) (*api.HostNames, error) {
	return s.change(ctx, &statepb.HostCommand{Op: &statepb.HostCommand_Label{Label: request}}, checkLabelChange(request))
}

// SetMaintenance starts or ends maintenance.
func (s Hosts) SetMaintenance(ctx context.Context, request *api.SetMaintenanceRequest) (*api.HostNames, error) {
	return s.change(ctx, &statepb.HostCommand{Op: &statepb.HostCommand_Maintenance{Maintenance: request}},
		limits.CheckText("the reason", request.Reason, limits.HostReasonBytes))
}

// RebalanceHosts starts moves, which the controller sees through.
func (s Hosts) RebalanceHosts(ctx context.Context, request *api.RebalanceHostsRequest) (*api.RebalanceHostsResponse, error) {
	if request.Selector == "" && request.To != "" {
		return nil, api.Errorf(api.Error_invalid, "say which hosts are to move to %.80q", request.To)
	}
	actor := CallOf(ctx).Caller.GetName()
	return replica.As[api.RebalanceHostsResponse](s.judge(ctx, func(state *fsm.State) (*statepb.Command, error) {
		root := s.Hub.Root()
		if root == nil {
			return nil, errNoController
		}
		layout := placement.Survey(state, root.Attached)
		if request.Selector == "" {
			return fsm.Observe(layout.Even(actor)), nil
		}
		hosts, err := state.Hosts.Select(request.Selector)
		if err != nil {
			return nil, err
		}
		moves, err := layout.Move(actor, hosts, request.To)
		return fsm.Observe(moves), err
	}))
}

// GetTraffic counts the controller's messages.
func (s Hosts) GetTraffic(context.Context, *api.GetTrafficRequest) (*api.Traffic, error) {
	if root := s.Hub.Root(); root != nil {
		return root.Traffic(), nil
	}
	return nil, errNoController
}

// change writes a command, unless one of the checks on it has failed.
func (s Hosts) change(ctx context.Context, command *statepb.HostCommand, checks ...error) (*api.HostNames, error) {
	for _, err := range checks {
		if err != nil {
			return nil, api.Errorf(api.Error_invalid, "%v", err)
		}
	}
	return replica.As[api.HostNames](s.write(ctx, &statepb.Command{Op: &statepb.Command_Host{Host: command}}))
}

func checkHostNames(names []string) error {
	if len(names) == 0 || len(names) > limits.Hosts {
		return api.Errorf(api.Error_invalid, "name between 1 and %d hosts", limits.Hosts)
	}
	for _, name := range names {
		if err := selector.CheckName(name); err != nil {
			return err
		}
	}
	return nil
}

func checkLabelChange(request *api.LabelHostsRequest) error {
	if len(request.Set)+len(request.Remove) == 0 || len(request.Remove) > 2*limits.HostLabels {
		return api.Errorf(api.Error_invalid, "give labels to set, or at most %d to remove", 2*limits.HostLabels)
	}
	for _, key := range request.Remove {
		if err := selector.CheckLabelKey(key); err != nil {
			return err
		}
		if _, set := request.Set[key]; set {
			return api.Errorf(api.Error_invalid, "the label %s cannot be both set and removed", key)
		}
	}
	return selector.CheckLabels(request.Set)
}
