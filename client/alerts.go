package client

import (
	"context"

	"github.com/muster-fleet/muster/api"
)

// Alerts lists what is firing, silenced or not.
func (c *Client) Alerts(ctx context.Context) ([]*api.Alert, error) {
	response, err := api.NewAlertsClient(c.conn).ListAlerts(ctx, &api.ListAlertsRequest{})
	return response.GetAlerts(), err
}

// Unmute lifts every mute that a run has left in force.
func (c *Client) Unmute(ctx context.Context, run string) (*api.UnmuteResponse, error) {
	return api.NewAlertsClient(c.conn).Unmute(ctx, &api.UnmuteRequest{Run: run})
}

// SetReceiver adds a receiver of alerts, or replaces the one of that name.
func (c *Client) SetReceiver(ctx context.Context, receiver *api.Receiver) (*api.ReceiverStatus, error) {
	return api.NewAlertsClient(c.conn).SetReceiver(ctx, receiver)
}

// Receivers lists the receivers of alerts, without their credentials.
func (c *Client) Receivers(ctx context.Context) ([]*api.ReceiverStatus, error) {
	response, err := api.NewAlertsClient(c.conn).ListReceivers(ctx, &api.ListReceiversRequest{})
	return response.GetReceivers(), err
}

// RemoveReceiver stops sending alerts to a receiver.
func (c *Client) RemoveReceiver(ctx context.Context, name string) (*api.ReceiverName, error) {
	return api.NewAlertsClient(c.conn).RemoveReceiver(ctx, &api.ReceiverName{Name: name})
}

// TestReceiver has the controller send one harmless alert, and fails if that is not accepted.
func (c *Client) TestReceiver(ctx context.Context, name string) (*api.ReceiverStatus, error) {
	return api.NewAlertsClient(c.conn).TestReceiver(ctx, &api.ReceiverName{Name: name})
}
