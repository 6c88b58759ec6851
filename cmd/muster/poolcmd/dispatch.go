package poolcmd

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/dispatcher"
	"github.com/muster-fleet/muster/internal/enroll"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing/router"
)

type dispatchFlags struct {
	dispatcher.Config
	listen, adminListen, name string
	trusted                   []string
	cert, key                 string
	workerTLS                 bool
	workerCA, workerName      string
	workerCert, workerKey     string
}

// Dispatch returns `muster dispatch`.
func Dispatch() *cobra.Command {
	var f dispatchFlags
	cmd := &cobra.Command{
		Use: "dispatch POOL --listen ADDRESS", Short: "Proxy HTTP requests to the workers that hold their state", Args: cobra.ExactArgs(1),
		Long: `Proxy HTTP requests to a pool's workers. Any number of dispatchers agree on where a code goes.
The context's token needs the role dispatcher. SIGTERM finishes the requests in progress first.

Every flag can also come from --config FILE, or from a variable such as MUSTER_LISTEN.`,
		Example: "  muster dispatch billing --listen :8080 --admin-listen 127.0.0.1:9080",
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", "", "`address` for clients (required)")
	flags.StringVar(&f.adminListen, "admin-listen", "", "`address` for /metrics, /healthz and /readyz, in plain HTTP")
	flags.StringVar(&f.name, "name", "", "this dispatcher's name in \"pool show\" (default this machine's, with the port)")
	flags.DurationVar(&f.Timeout, "timeout", 5*time.Minute, "longest silence from a client or a worker, outside a WebSocket")
	flags.DurationVar(&f.DrainTimeout, "drain-timeout", 30*time.Second, "how long SIGTERM waits for requests in progress")
	flags.StringSliceVar(&f.trusted, "trusted-proxy", nil, "`network` of a proxy in front, whose X-Forwarded headers are kept; may be repeated")
	flags.StringVar(&f.cert, "tls-cert", "", "PEM `file` of the certificate for clients")
	flags.StringVar(&f.key, "tls-key", "", "PEM `file` of its key")
	flags.BoolVar(&f.workerTLS, "worker-tls", false, "speak TLS to the workers; implied by the other --worker flags")
	flags.StringVar(&f.workerCA, "worker-ca", "", "PEM `file` of the certificates to trust for workers (default the system's)")
	flags.StringVar(&f.workerName, "worker-name", "", "`name` to expect in their certificates (default the host of each address)")
	flags.StringVar(&f.workerCert, "worker-cert", "", "PEM `file` of a certificate to show to workers")
	flags.StringVar(&f.workerKey, "worker-key", "", "PEM `file` of its key")
	newLog := cli.DaemonFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		settings := cmd.LocalNonPersistentFlags()
		settings.AddFlag(cmd.Flag("context"))
		if err := cli.Configure(settings); err != nil {
			return err
		}
		if f.Log, err = newLog("dispatch"); err != nil {
			return err
		}
		if err := f.run(cmd, args[0]); cmd.Context().Err() == nil {
			return err
		}
		return nil
	}
	return cmd
}

// check turns the flags into the proxy's settings, and returns how to speak TLS to workers.
func (f *dispatchFlags) check() (workers *tls.Config, err error) {
	if f.listen == "" {
		return nil, cli.Usagef("--listen is required: it is the address for clients, such as :8080")
	}
	if err := cmp.Or(limits.CheckDuration("--timeout", f.Timeout, 10*time.Millisecond, limits.Duration), limits.CheckDuration("--drain-timeout", f.DrainTimeout, 0, limits.Duration)); err != nil {
		return nil, err
	}
	for _, text := range f.trusted {
		network, err := netip.ParsePrefix(strings.TrimSpace(text))
		if one, single := netip.ParseAddr(strings.TrimSpace(text)); single == nil {
			network = netip.PrefixFrom(one, one.BitLen())
		} else if err != nil {
			return nil, cli.Usagef("--trusted-proxy takes an IP address or a network such as 192.0.2.0/24, not %q", text)
		}
		f.Trusted = append(f.Trusted, network)
	}
	if own, err := keyPair("--tls", f.cert, f.key); err != nil {
		return nil, err
	} else if own != nil {
		f.TLS = &tls.Config{Certificates: own, NextProtos: []string{"http/1.1"}}
	}
	if !f.workerTLS && f.workerCA+f.workerName+f.workerCert+f.workerKey == "" {
		return nil, nil
	}
	workers = &tls.Config{ServerName: f.workerName, ClientSessionCache: tls.NewLRUClientSessionCache(limits.PoolWorkers)}
	if f.workerCA != "" {
		roots, err := os.ReadFile(f.workerCA)
		if err != nil {
			return nil, cli.Usagef("--worker-ca: %w", err)
		}
		if workers.RootCAs = x509.NewCertPool(); !workers.RootCAs.AppendCertsFromPEM(roots) {
			return nil, cli.Usagef("--worker-ca: %s holds no PEM certificate", f.workerCA)
		}
	}
	workers.Certificates, err = keyPair("--worker", f.workerCert, f.workerKey)
	return workers, err
}

func keyPair(flag, cert, key string) ([]tls.Certificate, error) {
	if cert == "" && key == "" {
		return nil, nil
	}
	if cert == "" || key == "" {
		return nil, cli.Usagef("%s-cert and %[1]s-key go together", flag)
	}
	pair, err := tls.LoadX509KeyPair(cert, key)
	if err != nil {
		return nil, cli.Usagef("%s-cert and %[1]s-key: %w", flag, err)
	}
	return []tls.Certificate{pair}, nil
}

func (f *dispatchFlags) run(cmd *cobra.Command, pool string) error {
	workers, err := f.check()
	if err != nil {
		return err
	}
	listener, err := enroll.Listen(f.listen, "--listen")
	if err != nil {
		return err
	}
	defer listener.Close()
	var admin net.Listener
	if f.adminListen != "" {
		if admin, err = enroll.Listen(f.adminListen, "--admin-listen"); err != nil {
			return err
		}
		defer admin.Close()
	}
	c, err := cli.Connect(cmd)
	if err != nil {
		return err
	}
	defer c.Close()

	machine, _ := os.Hostname()
	name := cmp.Or(f.name, fmt.Sprintf("%s:%d", machine, listener.Addr().(*net.TCPAddr).Port))
	live, err := router.Start(cmd.Context(), api.NewRoutersClient(c.Conn()), router.Config{Pool: pool, Name: name, TLS: workers, Warn: func(err error) {
		if err != nil {
			f.Log.Warn("routing from the last table, and refusing what needs a new pin", "error", err)
		} else {
			f.Log.Info("back in touch with the cluster")
		}
	}})
	if err != nil {
		return err
	}
	proxy := dispatcher.New(live, f.Config)
	if admin != nil {
		server := &http.Server{Handler: proxy.Admin(), ReadTimeout: limits.Handshake, ErrorLog: f.Log.StandardLogger(&hclog.StandardLoggerOptions{})}
		defer server.Close()
		go func() { _ = server.Serve(admin) }()
	}
	f.Log.Info("serving", "pool", pool, "address", listener.Addr().String())
	proxy.Serve(cmd.Context(), listener)
	if err := live.Close(); err != nil {
		f.Log.Warn("stopping without giving up the lease", "error", err)
	}
	return nil
}
