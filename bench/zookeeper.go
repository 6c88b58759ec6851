package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// Debian's package. The jar's manifest leaves out the last two, which TLS needs.
const (
	zookeeperJar       = "/usr/share/java/zookeeper.jar"
	zookeeperClassPath = zookeeperJar + ":/usr/share/java/slf4j-simple.jar:/usr/share/java/netty-codec.jar:" +
		"/usr/share/java/netty-resolver.jar:/usr/share/java/netty-transport-native-unix-common.jar"
)

// zookeeperCluster has the settings of ZooKeeper's sample file, TLS, and no
// limit on connections. Its official client is Java's; this one is go-zookeeper,
// with the standard lock recipe.
type zookeeperCluster struct {
	*processes
	credentials
}

func startZooKeeper(ctx context.Context, b *bench) (cluster, error) {
	if err := b.need(zookeeper, zookeeperJar); err != nil {
		return nil, err
	}
	p, ports, err := newProcesses(b.folder("zookeeper"), clusterSize, 3)
	if err != nil {
		return nil, err
	}
	c := zookeeperCluster{processes: p}
	if c.credentials, err = newCredentials(p.dir); err != nil {
		return nil, err
	}
	shared := []string{
		"tickTime=2000", "initLimit=10", "syncLimit=5", "maxClientCnxns=0", "admin.enableServer=false",
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
		"secureClientPortAddress=" + loopback, "sslQuorum=true", "ssl.clientAuth=none",
	}
	for _, link := range []string{"ssl", "ssl.quorum"} {
		shared = append(shared, link+".keyStore.location="+c.bothFile, link+".trustStore.location="+c.certFile)
	}
	for i := range p.nodes {
		shared = append(shared, fmt.Sprintf("server.%d=%s:%s:%s", i+1, loopback, ports[i][1], ports[i][2]))
	}
	for i, node := range p.nodes {
		file := filepath.Join(node.DataDir, "zoo.cfg")
		settings := fmt.Sprintf("%s\ndataDir=%s\nsecureClientPort=%s\n", strings.Join(shared, "\n"), node.DataDir, ports[i][0])
		if err := errors.Join(os.WriteFile(file, []byte(settings), 0o600),
			os.WriteFile(filepath.Join(node.DataDir, "myid"), fmt.Appendln(nil, i+1), 0o600)); err != nil {
			return nil, err
		}
		node.Argv = []string{"java", "-Xmx1000m", "-cp", zookeeperClassPath, "org.apache.zookeeper.server.quorum.QuorumPeerMain", file}
	}
	return launch(ctx, c)
}

func (zookeeperCluster) system() string { return zookeeper }

func (c zookeeperCluster) dial(network, address string, timeout time.Duration) (net.Conn, error) {
	return tls.DialWithDialer(&net.Dialer{Timeout: max(timeout, leaseSeconds*time.Second)}, network, address, c.client)
}

func (c zookeeperCluster) leader(ctx context.Context) (leader *devcluster.Node, err error) {
	err = await(ctx, 200*time.Millisecond, func() error {
		leader = nil
		for _, node := range c.nodes {
			report, err := c.report(node)
			if !bytes.Contains(report, []byte("Mode: ")) {
				return errors.Join(fmt.Errorf("%s is not serving", node.Name), err)
			}
			if bytes.Contains(report, []byte("Mode: leader")) {
				leader = node
			}
		}
		if leader == nil {
			return errors.New("ZooKeeper has no leader")
		}
		return nil
	})
	return leader, err
}

func (c zookeeperCluster) report(node *devcluster.Node) ([]byte, error) {
	conn, err := c.dial("tcp", node.Address, 0)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_, err = io.WriteString(conn, "srvr")
	if err := errors.Join(err, conn.SetDeadline(time.Now().Add(leaseSeconds*time.Second))); err != nil {
		return nil, err
	}
	return io.ReadAll(conn)
}

func (c zookeeperCluster) connect(ctx context.Context, to ...*devcluster.Node) (connection, error) {
	var addresses []string
	for _, node := range to {
		addresses = append(addresses, node.Address)
	}
	conn, _, err := zk.Connect(addresses, leaseSeconds*time.Second, zk.WithDialer(c.dial), zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, conn.Close) // its calls take no context
	return zookeeperConnection{conn}, nil
}

// zookeeperConnection is one session, which its clients share.
type zookeeperConnection struct{ *zk.Conn }

func (c zookeeperConnection) close() { c.Close() }

// node makes sure that a node exists.
func (c zookeeperConnection) node(path string) error {
	if _, err := c.Create(path, nil, 0, zk.WorldACL(zk.PermAll)); !errors.Is(err, zk.ErrNodeExists) {
		return err
	}
	return nil
}

func (c zookeeperConnection) locker(_ context.Context, name string) (operation, error) {
	lock := zk.NewLock(c.Conn, "/"+name, zk.WorldACL(zk.PermAll))
	return func(context.Context) error {
		if err := lock.Lock(); err != nil {
			return err
		}
		return lock.Unlock()
	}, c.node("/" + name)
}

func (c zookeeperConnection) writer(context.Context) (operation, error) {
	return func(context.Context) error {
		_, err := c.Set("/write", nil, -1)
		return err
	}, c.node("/write")
}
