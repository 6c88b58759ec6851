// Package devcluster starts a cluster of real processes on this machine, for `muster dev`, the
// tests, the chaos suite and the benchmarks.
package devcluster

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/internal/atomicfile"
)

const (
	loopback   = "127.0.0.1"
	pollPeriod = 10 * time.Millisecond
)

// Options describes a cluster.
type Options struct {
	// Binary is the muster binary, and Dir the folder for everything that the cluster writes.
	Binary, Dir    string
	Servers, Hosts int
	// ServerArgs and AgentArgs are extra flags for every server and every agent.
	ServerArgs, AgentArgs []string
	// Place, if set, says where each node runs.
	Place func(name string) Placement
}

// Placement is where and how one node runs. Its zero value is the loopback.
type Placement struct {
	IP string
	// Wrapper goes before the node's command, and must exec it: `ip netns exec NAME`, say.
	Wrapper []string
	Env     []string
}

// Cluster is a running cluster. As JSON it is cluster.json.
type Cluster struct {
	Servers []*Node `json:"servers"`
	Hosts   []*Node `json:"hosts"`
	// Context has the admin's token and every server. Client is open on it.
	Context client.Context `json:"-"`
	Client  *client.Client `json:"-"`

	options      Options
	reservations []io.Closer
}

// Start returns once every server is a healthy voter and every host is Up. By then the folder has
// admin.json, ca.pem and, last, cluster.json.
func Start(ctx context.Context, options Options) (_ *Cluster, err error) {
	if options.Dir, err = filepath.Abs(options.Dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(options.Dir, 0o700); err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Join(options.Dir, "server-1")); err == nil {
		return nil, fmt.Errorf("%s holds a cluster already; remove that folder, or choose another", options.Dir)
	}
	c := &Cluster{options: options, Hosts: []*Node{}}
	if err := c.start(ctx); err != nil {
		c.Kill()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	if err := c.found(ctx); err != nil {
		return err
	}
	for range c.options.Servers - 1 {
		if _, err := c.AddServer(ctx); err != nil {
			return err
		}
	}
	if _, err := c.AddHosts(ctx, c.options.Hosts); err != nil {
		return err
	}
	if err := c.Context.Write(c.ContextFile()); err != nil {
		return err
	}
	if err := atomicfile.Write(c.Path("ca.pem"), []byte(c.Context.CA), 0o644); err != nil {
		return err
	}
	return atomicfile.WriteJSON(c.Path("cluster.json"), c)
}

// Path returns a path in the cluster's folder.
func (c *Cluster) Path(elements ...string) string {
	return filepath.Join(c.options.Dir, filepath.Join(elements...))
}

// ContextFile returns the path of the admin's context.
func (c *Cluster) ContextFile() string { return c.Path("admin.json") }

// Nodes returns the servers and then the hosts.
func (c *Cluster) Nodes() []*Node { return slices.Concat(c.Servers, c.Hosts) }

// Leader returns the server that leads now.
func (c *Cluster) Leader(ctx context.Context) (*Node, error) {
	status, err := c.Client.Status(ctx)
	if err != nil {
		return nil, err
	}
	for _, server := range c.Servers {
		if server.Name == status.Leader {
			return server, nil
		}
	}
	return nil, api.Errorf(api.Error_unavailable, "the leader is %q, which this cluster did not start", status.Leader)
}

// AwaitHealthy waits until every server is running, and a healthy voter.
func (c *Cluster) AwaitHealthy(ctx context.Context) error {
	return await(ctx, c.Servers, func() error {
		status, err := c.Client.Status(ctx)
		if err != nil {
			return err
		}
		return status.CheckHealthy(len(c.Servers))
	})
}

// AddServer starts the next server, and waits until it is a voter.
func (c *Cluster) AddServer(ctx context.Context) (*Node, error) {
	join, err := c.JoinFlags(ctx, api.Rule_server)
	if err != nil {
		return nil, err
	}
	server, err := c.startServer(join...)
	if err != nil {
		return nil, err
	}
	c.Context.Servers = append(c.Context.Servers, server.Address)
	return server, c.AwaitHealthy(ctx)
}

// JoinFlags returns the flags with which a new node of the given role joins.
func (c *Cluster) JoinFlags(ctx context.Context, role api.Rule_Role) ([]string, error) {
	token, err := c.Client.CreateToken(ctx, &api.CreateTokenRequest{Role: role})
	if err != nil {
		return nil, err
	}
	path := c.Path(token.Name + ".token")
	flags := []string{"--token-file", path}
	for _, address := range c.Context.Servers {
		flags = append(flags, "--join", address)
	}
	return flags, os.WriteFile(path, []byte(token.Token+"\n"), 0o600)
}

// Stop stops the agents and then the servers, in a planned way.
func (c *Cluster) Stop() {
	for _, nodes := range [][]*Node{c.Hosts, c.Servers} {
		var stopping sync.WaitGroup
		for _, node := range nodes {
			stopping.Go(node.Stop)
		}
		stopping.Wait()
	}
	c.Kill()
}

// Kill ends every node at once, and frees what the cluster holds. The folder stays.
func (c *Cluster) Kill() {
	if c.Client != nil {
		c.Client.Close()
	}
	for _, node := range c.Nodes() {
		node.Kill()
	}
	for _, reservation := range c.reservations {
		reservation.Close()
	}
}

func (c *Cluster) found(ctx context.Context) error {
	first, err := c.startServer("--init")
	if err != nil {
		return err
	}
	if err := await(ctx, c.Servers, func() (err error) {
		c.Context, err = client.ReadContext(filepath.Join(first.DataDir, "admin.json"))
		return err
	}); err != nil {
		return err
	}
	c.Client, err = client.Open(ctx, client.FromContext(c.Context))
	return err
}

func (c *Cluster) startServer(firstStart ...string) (*Node, error) {
	server, addresses, err := c.newNode(fmt.Sprintf("server-%d", len(c.Servers)+1), "server", "--listen", "--gossip-listen", "--netconf-listen")
	if err != nil {
		return nil, err
	}
	server.Address, server.Netconf, server.Argv = addresses[0], addresses[2], append(server.Argv, c.options.ServerArgs...)
	c.Servers = append(c.Servers, server)
	return server, server.Start(firstStart...)
}

// newNode describes a node, with an address of its own for each of the given flags.
func (c *Cluster) newNode(name, command string, addressFlags ...string) (node *Node, addresses []string, err error) {
	var place Placement
	if c.options.Place != nil {
		place = c.options.Place(name)
	}
	node = &Node{Name: name, DataDir: c.Path(name), LogFile: c.Path(name + ".log"), env: place.Env}
	node.Argv = slices.Concat(place.Wrapper, []string{c.options.Binary, command, "--name", name, "--data-dir", node.DataDir}, crowdFlags(c.options.Hosts))
	for _, flag := range addressFlags {
		port, reservation, err := ReservePort()
		if err != nil {
			return nil, nil, err
		}
		c.reservations = append(c.reservations, reservation)
		address := net.JoinHostPort(cmp.Or(place.IP, loopback), port)
		addresses, node.Argv = append(addresses, address), append(node.Argv, flag, address)
	}
	return node, addresses, nil
}

// await polls until ready returns nil. It gives up if one of the nodes exits.
func await(ctx context.Context, nodes []*Node, ready func() error) error {
	for why := context.Cause(ctx); ; {
		err := ready()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("the cluster did not become ready: %w", cmp.Or(why, err))
		}
		why = err
		for _, node := range nodes {
			if !node.Running() {
				return fmt.Errorf("%s has exited:\n%s", node.Name, node.LogTail(5))
			}
		}
		time.Sleep(pollPeriod)
	}
}
