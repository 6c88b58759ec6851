package main

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"time"

	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

const (
	netconfd = "netconfd"
	// yumaModules come with netconfd, and both servers load the same files.
	yumaModules = "/usr/share/yuma/modules/ietf/"
	// fewInterfaces stands as the peer of ten times as many.
	fewInterfaces = "1,000 interfaces"
)

//go:embed netconf.py
var netconfClient string

// netconfJob is one run of netconf.py: change cycles or, with Interfaces, a large edit and read.
type netconfJob struct {
	Addresses           []string
	User, Password, Key string
	Sessions            int
	Seconds             float64
	Extended            bool
	Interfaces          int

	system string
}

func (job netconfJob) run(ctx context.Context) (figures []float64, err error) {
	input, err := json.Marshal(job)
	if err != nil {
		return nil, err
	}
	var complaints bytes.Buffer
	command := exec.CommandContext(ctx, "/usr/bin/python3", "-c", netconfClient)
	command.Stdin, command.Stderr = bytes.NewReader(input), &complaints
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("ncclient against %s: %w:\n%s", job.system, err, &complaints)
	}
	return figures, json.Unmarshal(output, &figures)
}

// netconf counts committed changes to ietf-interfaces, by ncclient over SSH. Muster's sessions are
// spread over three servers that sync each write; netconfd is one process that does not sync. A
// standard cycle is lock, edit-config, commit and unlock, and asks again 1 ms after a denied lock.
// It needs Debian's python3-ncclient, netconfd and openssh-server.
func netconf(ctx context.Context, b *bench) error {
	fleet, err := startFleet(ctx, b, 0)
	if err != nil {
		return err
	}
	defer fleet.Kill()
	ours, err := netconfStore(ctx, b, fleet, "cycles")
	if err != nil {
		return err
	}
	jobs := []netconfJob{ours}
	if theirs, kill, err := startNetconfd(ctx, b); err == nil {
		defer kill()
		jobs = append(jobs, theirs)
	} else if !errors.Is(err, errMissing) {
		return err
	}
	for _, load := range []struct {
		sessions int
		target   float64
	}{{1, 2}, {8, 5}} {
		name := fmt.Sprintf("change cycles, sessions: %d", load.sessions)
		if !b.wants(name) {
			continue
		}
		extended := b.add(row{name: name + ", with the extensions", unit: "/s", targets: map[string]float64{netconfd: load.target}})
		plain := b.add(row{name: name + ", standard", unit: "/s"})
		queued := ours
		queued.Extended = true
		if err := interleave(b, append([]netconfJob{queued}, jobs...), func(job netconfJob) error {
			job.Sessions, job.Seconds = load.sessions, b.duration.Seconds()
			figures, err := job.run(ctx)
			if err == nil && !job.Extended {
				plain.record(job.system, figures[0])
			}
			if err == nil && (job.Extended || job.system == netconfd) {
				extended.record(job.system, figures[0])
			}
			return err
		}); err != nil {
			return err
		}
	}
	return netconfScale(ctx, b, fleet)
}

func netconfScale(ctx context.Context, b *bench, fleet *devcluster.Cluster) error {
	const prefix = "10,000 interfaces: "
	if !b.wants(prefix) {
		return nil
	}
	many, manyErr := netconfStore(ctx, b, fleet, "many")
	few, fewErr := netconfStore(ctx, b, fleet, "few")
	if err := cmp.Or(manyErr, fewErr); err != nil {
		return err
	}
	many.Interfaces, few.Interfaces, few.system = 10_000, 1000, fewInterfaces
	// Ten times the data may take about ten times as long: at most twelve and a half.
	targets := map[string]float64{fewInterfaces: 0.08}
	edit := b.add(row{name: prefix + "change all", unit: "ms", lowerIsBetter: true, targets: targets})
	read := b.add(row{name: prefix + "get-config", unit: "ms", lowerIsBetter: true, targets: targets})
	return interleave(b, []netconfJob{many, few}, func(job netconfJob) error {
		figures, err := job.run(ctx)
		if err == nil {
			edit.record(job.system, figures[0])
			read.record(job.system, figures[1])
		}
		return err
	})
}

func interfaceModules() []string {
	return []string{yumaModules + "ietf-interfaces@2014-05-08.yang", yumaModules + "iana-if-type@2014-05-08.yang"}
}

// netconfStore makes a store for ietf-interfaces, and returns how to log in to it.
func netconfStore(ctx context.Context, b *bench, fleet *devcluster.Cluster, store string) (netconfJob, error) {
	job := netconfJob{system: muster, User: "admin+" + store, Password: fleet.Context.Token}
	for _, server := range fleet.Servers {
		job.Addresses = append(job.Addresses, server.Netconf)
	}
	args := append([]string{"--context", fleet.ContextFile(), "config", "schema", "add", store, yumaModules + "ietf-yang-types@2013-07-15.yang"}, interfaceModules()...)
	if output, err := exec.CommandContext(ctx, filepath.Join(b.bin, "muster"), args...).CombinedOutput(); err != nil {
		return job, fmt.Errorf("load the modules of Debian's netconfd: %w:\n%s", err, output)
	}
	return job, nil
}

// startNetconfd starts it behind an sshd of its own on the loopback, which takes one new key and
// runs nothing else.
func startNetconfd(ctx context.Context, b *bench) (job netconfJob, kill func(), err error) {
	if err := cmp.Or(b.need(netconfd, "/usr/sbin/netconfd"), b.need(netconfd, "/usr/sbin/sshd")); err != nil {
		return job, nil, err
	}
	account, err := user.Current()
	if err != nil {
		return job, nil, err
	}
	p, ports, err := newProcesses(b.folder(netconfd), 2, 1)
	if err != nil {
		return job, nil, err
	}
	daemon, sshd, port := p.nodes[0], p.nodes[1], ports[1][0]
	key, socket, saved := filepath.Join(p.dir, "key"), filepath.Join(p.dir, "socket"), filepath.Join(p.dir, "startup.xml")
	daemon.Argv = []string{
		"/usr/bin/env", "-C", p.dir, "HOME=" + p.dir, "/usr/sbin/netconfd", "--port=" + port, "--ncxserver-sockname=" + socket, "--startup=" + saved,
		"--superuser=" + account.Username, "--log-level=error", "--module=" + interfaceModules()[0], "--module=" + interfaceModules()[1],
	}
	subsystem := fmt.Sprintf("/usr/sbin/netconf-subsystem --ncxserver-sockname=%s@%s", port, socket)
	sshd.Argv = []string{
		"/usr/sbin/sshd", "-De", "-f", "/dev/null", "-h", key, "-o", "ListenAddress=" + sshd.Address, "-o", "PidFile=none",
		"-o", "AuthenticationMethods=publickey", "-o", "AuthorizedKeysFile=" + key + ".pub", "-o", "StrictModes=no", "-o", "DisableForwarding=yes",
		"-o", "Subsystem=netconf " + subsystem, "-o", "ForceCommand=" + subsystem,
	}
	if account.Uid == "0" {
		err = os.MkdirAll("/run/sshd", 0o755) // sshd needs it, and only its service makes it.
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	err = cmp.Or(err, exec.CommandContext(ctx, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run(),
		os.WriteFile(saved, []byte(`<config xmlns="urn:ietf:params:xml:ns:netconf:base:1.0"/>`), 0o600), daemon.Start(), sshd.Start())
	if err == nil {
		err = await(ctx, 50*time.Millisecond, func() error {
			conn, err := net.Dial("tcp", sshd.Address)
			if err == nil {
				conn.Close()
				_, err = os.Stat(socket)
			}
			return err
		})
	}
	if err != nil {
		p.kill()
		return job, nil, fmt.Errorf("start netconfd: %w\n%s\n%s", err, daemon.LogTail(5), sshd.LogTail(5))
	}
	return netconfJob{system: netconfd, Addresses: []string{sshd.Address}, User: account.Username, Key: key}, p.kill, nil
}
