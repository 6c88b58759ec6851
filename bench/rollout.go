package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	clusterShell = "ClusterShell"
	ansible      = "Ansible"

	rolloutHosts = 100
	rolloutSteps = 6
)

// rolloutTool is the commands with which one system takes every host through every step, in lockstep.
type rolloutTool struct {
	system   string
	commands [][]string
}

// rollout times six steps of `true` on 100 hosts, from the command line. Muster has real agents, TLS
// and a synced journal on each. The peers start their processes locally, so they pay nothing for SSH.
func rollout(ctx context.Context, b *bench) error {
	name := fmt.Sprintf("%d steps on %d hosts", rolloutSteps, rolloutHosts)
	if !b.wants(name) {
		return nil
	}
	timing := b.add(row{name: name, unit: "ms", lowerIsBetter: true, targets: map[string]float64{clusterShell: 2.5, ansible: 10}})
	dir := b.folder("rollout")
	if err := writeRolloutFiles(dir); err != nil {
		return err
	}
	tools := []rolloutTool{
		{muster, [][]string{{filepath.Join(b.bin, "muster"), "run", "start", "workflow.yaml", "--on", "all"}}},
		{clusterShell, slices.Repeat([][]string{{"/usr/bin/clush", "-S", "-R", "exec", "-w", fmt.Sprintf("host-[1-%d]", rolloutHosts), "true"}}, rolloutSteps)},
		{ansible, [][]string{{"/usr/bin/ansible-playbook", "-i", "inventory", "playbook.yaml"}}},
	}
	return interleave(b, tools, func(tool rolloutTool) error {
		if err := b.need(tool.system, tool.commands[0][0]); err != nil {
			return err
		}
		env := append(os.Environ(), "LC_ALL=C.UTF-8", "ANSIBLE_HOME="+dir)
		// The fleet lives only for Muster's turn, so that its idling costs the peers nothing.
		if tool.system == muster {
			fleet, err := startFleet(ctx, b, rolloutHosts)
			if err != nil {
				return err
			}
			defer fleet.Kill()
			sleep(ctx, 2*settle)
			env = append(env, "MUSTER_CONTEXT="+fleet.ContextFile())
		}
		began := time.Now()
		for _, argv := range tool.commands {
			command := exec.CommandContext(ctx, argv[0], argv[1:]...)
			command.Dir, command.Env = dir, env
			if output, err := command.CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w:\n%s", tool.system, err, output)
			}
		}
		timing.record(tool.system, milliseconds(time.Since(began)))
		return nil
	})
}

func writeRolloutFiles(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	workflow := "name: rollout\nsteps:\n"
	for i := range rolloutSteps {
		workflow += fmt.Sprintf("- {id: step%d, run: [\"true\"]}\n", i)
	}
	for name, content := range map[string]string{
		"workflow.yaml": workflow,
		"inventory":     fmt.Sprintf("host-[1:%d] ansible_connection=local\n", rolloutHosts),
		"playbook.yaml": "- hosts: all\n  gather_facts: false\n  any_errors_fatal: true\n  tasks:\n" + strings.Repeat("  - raw: \"true\"\n", rolloutSteps),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}
