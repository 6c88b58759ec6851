package client

import (
	"context"

	"github.com/muster-fleet/muster/api"
)

// Hosts lists the hosts that a selector such as "role=web,status=Up" matches, by name. It is an
// error for none to match. An empty selector lists every record, and may find none.
func (c *Client) Hosts(ctx context.Context, selector string) ([]*api.Host, error) {
	response, err := api.NewHostsClient(c.conn).ListHosts(ctx, &api.ListHostsRequest{Selector: selector})
	return response.GetHosts(), err
}

// Host returns one host, with its latest transitions.
func (c *Client) Host(ctx context.Context, name string) (*api.Host, error) {
	return api.NewHostsClient(c.conn).GetHost(ctx, &api.GetHostRequest{Name: name})
}

// AddHosts records hosts, as Creating, before their agents enrol.
func (c *Client) AddHosts(ctx context.Context, labels map[string]string, names ...string) error {
	_, err := api.NewHostsClient(c.conn).AddHosts(ctx, &api.AddHostsRequest{Names: names, Labels: labels})
	return err
}

// RemoveHosts shuts the hosts' agents out for good. Their records stay until they are purged.
func (c *Client) RemoveHosts(ctx context.Context, names ...string) error {
	_, err := api.NewHostsClient(c.conn).RemoveHosts(ctx, &api.HostNames{Names: names})
	return err
}

// PurgeHosts deletes the records of hosts that are Creating, Error or Removed, and frees their names.
func (c *Client) PurgeHosts(ctx context.Context, names ...string) error {
	_, err := api.NewHostsClient(c.conn).PurgeHosts(ctx, &api.HostNames{Names: names})
	return err
}

// LabelHosts sets and removes labels on the selected hosts, whose names it returns. What it does
// wins over the labels that an agent is started with.
func (c *Client) LabelHosts(ctx context.Context, selector string, set map[string]string, remove ...string) ([]string, error) {
	response, err := api.NewHostsClient(c.conn).LabelHosts(ctx, &api.LabelHostsRequest{Selector: selector, Set: set, Remove: remove})
	return response.GetNames(), err
}

// SetMaintenance starts or ends maintenance on the selected hosts, whose names it returns.
// Maintenance silences a host's alerts; runs may still target it.
func (c *Client) SetMaintenance(ctx context.Context, selector string, on bool, reason string) ([]string, error) {
	response, err := api.NewHostsClient(c.conn).SetMaintenance(ctx, &api.SetMaintenanceRequest{Selector: selector, Maintenance: on, Reason: reason})
	return response.GetNames(), err
}

// RebalanceHosts starts moving the selected hosts to the server or relay named to, or to the least
// loaded if that is empty. With no selector it evens out the fleet. It does not wait for the moves.
func (c *Client) RebalanceHosts(ctx context.Context, selector, to string) ([]*api.HostMove, error) {
	response, err := api.NewHostsClient(c.conn).RebalanceHosts(ctx, &api.RebalanceHostsRequest{Selector: selector, To: to})
	return response.GetMoves(), err
}
