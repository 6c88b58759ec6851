package service

import (
	"context"
	"regexp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/notify"
	"github.com/muster-fleet/muster/server/controller/alerts"
)

// Alerts serves api.Alerts.
type Alerts struct {
	*Core
	Notifier *alerts.Notifier
}

// ListAlerts reads what is firing.
func (s Alerts) ListAlerts(ctx context.Context, _ *api.ListAlertsRequest) (*api.ListAlertsResponse, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	return &api.ListAlertsResponse{Alerts: alerts.Firing(state, time.Now())}, nil
}

// Unmute lifts what a run has left muted.
func (s Alerts) Unmute(ctx context.Context, request *api.UnmuteRequest) (*api.UnmuteResponse, error) {
	var hosts []string
	_, err := s.judge(ctx, func(state *fsm.State) (*statepb.Command, error) {
		mutes := state.Alerts.MutesOf(request.Run)
		if len(mutes) == 0 {
			return nil, api.Errorf(api.Error_not_found, "run %.80q has no mute in force", request.Run)
		}
		for _, mute := range mutes {
			hosts = append(hosts, mute.Hosts...)
		}
		slices.Sort(hosts)
		hosts = slices.Compact(hosts)
		return alertCommand(&statepb.AlertCommand{Op: &statepb.AlertCommand_Unmute{Unmute: &statepb.Mute{Run: request.Run, Hosts: hosts}}}), nil
	})
	return &api.UnmuteResponse{Hosts: hosts}, err
}

// SetReceiver adds or replaces a receiver. It does not try to reach it.
func (s Alerts) SetReceiver(ctx context.Context, receiver *api.Receiver) (*api.ReceiverStatus, error) {
	if receiver.Kind == api.Receiver_alertmanager && len(receiver.HostLabels) == 0 {
		receiver.HostLabels = []string{"instance", "host"}
	}
	receiver.HostLabels = slices.Compact(slices.Sorted(slices.Values(receiver.HostLabels)))
	if err := checkReceiver(receiver); err != nil {
		return nil, err
	}
	_, err := s.write(ctx, alertCommand(&statepb.AlertCommand{Op: &statepb.AlertCommand_SetReceiver{SetReceiver: receiver}}))
	return describeReceiver(receiver), err
}

func checkReceiver(receiver *api.Receiver) error {
	switch {
	case receiver.SizeVT() > limits.ReceiverBytes || len(receiver.HostLabels) > limits.ReceiverHostLabels:
		return api.Errorf(api.Error_too_large, "a receiver may have %d KiB of settings and %d host labels", limits.ReceiverBytes>>10, limits.ReceiverHostLabels)
	case api.Receiver_Kind_name[int32(receiver.Kind)] == "":
		return api.Errorf(api.Error_invalid, "a receiver's kind is webhook or alertmanager")
	case receiver.Kind == api.Receiver_webhook && len(receiver.HostLabels) > 0:
		return api.Errorf(api.Error_invalid, "host labels are for silences, so they would have no effect on a webhook")
	}
	valid := regexp.MustCompile(`^[a-zA-Z_]\w*$`)
	for _, label := range receiver.HostLabels {
		if !valid.MatchString(label) {
			return api.Errorf(api.Error_invalid, "%.80q is not a Prometheus label name", label)
		}
	}
	if _, err := notify.New(receiver); err != nil {
		return api.Errorf(api.Error_invalid, "%v", err)
	}
	return limits.CheckName("the receiver's name", receiver.Name)
}

// ListReceivers reads the receivers, without their credentials.
func (s Alerts) ListReceivers(ctx context.Context, _ *api.ListReceiversRequest) (*api.ListReceiversResponse, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	response := &api.ListReceiversResponse{}
	for receiver := range state.Alerts.Receivers() {
		status := describeReceiver(receiver)
		status.Error = s.Notifier.Trouble(receiver.Name)
		response.Receivers = append(response.Receivers, status)
	}
	return response, nil
}

// RemoveReceiver deletes a receiver.
func (s Alerts) RemoveReceiver(ctx context.Context, request *api.ReceiverName) (*api.ReceiverName, error) {
	_, err := s.write(ctx, alertCommand(&statepb.AlertCommand{Op: &statepb.AlertCommand_RemoveReceiver{RemoveReceiver: request.Name}}))
	return request, err
}

// TestReceiver sends one alert from this server.
func (s Alerts) TestReceiver(ctx context.Context, request *api.ReceiverName) (*api.ReceiverStatus, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	receiver, err := state.Alerts.Receiver(request.Name)
	if err != nil {
		return nil, err
	}
	client, err := notify.New(receiver)
	if err == nil {
		defer client.Close()
		err = client.Fire(ctx, state.Access.Cluster().GetId(), []*api.Alert{{
			Name: "MusterTest", Severity: "info", Started: timestamppb.Now(), Summary: "Test from " + CallOf(ctx).Caller.GetName() + "; nothing is wrong",
		}})
	}
	if err != nil {
		return nil, api.Errorf(api.Error_conflict, "%s could not send to %s: %v", s.Self.Name, receiver.Name, err)
	}
	return describeReceiver(receiver), nil
}

func describeReceiver(receiver *api.Receiver) *api.ReceiverStatus {
	return &api.ReceiverStatus{Name: receiver.Name, Kind: receiver.Kind, Address: notify.Address(receiver), HostLabels: receiver.HostLabels}
}

func alertCommand(command *statepb.AlertCommand) *statepb.Command {
	return &statepb.Command{Op: &statepb.Command_Alert{Alert: command}}
}
