# yaml-language-server: $schema=../../internal/workflow/schema.json
#
# For Debian and Ubuntu. It really installs a package: do not try it under `muster dev`, whose hosts are your machine.
#
#   muster run start examples/kernel-patch/workflow.yaml --on role=db -p kernel=6.1.0-28-amd64
name: kernel-patch
description: Install a kernel, reboot into it, and check that the host came back whole.

params:
  kernel: {type: string, description: The release as uname -r will print it.}
  soak: {type: string, default: 10m, description: How long to watch each wave before the next.}

rollout:
  waves: [1, 10%, 100%]
  soak: ${{ params.soak }}
  max_unavailable: {rack: 1}

steps:
  - id: room
    shell: df -Pm /boot | awk 'NR == 2 && $4 < 200 { print "under 200 MiB free in /boot"; exit 1 }'
    idempotent: true
  - id: install
    env: {DEBIAN_FRONTEND: noninteractive}
    sequence:
      - id: update
        run: [apt-get, update]
        retry: {attempts: 3, delay: 10s}
        idempotent: true
      - id: package
        run: [apt-get, install, --yes, "linux-image-${{ params.kernel }}"]
        timeout: 20m
  - id: quiet
    mute: {for: 30m, comment: "Rebooting into ${{ params.kernel }}"}
  - id: reboot
    reboot: true
    timeout: 15m
    alert: {summary: A host did not come back from its kernel patch}
  - id: verify
    alert: true
    parallel:
      - id: version
        shell: test "$(uname -r)" = "$MUSTER_PARAM_KERNEL" || { echo "booted $(uname -r)"; exit 1; }
        idempotent: true
      - id: services
        wait: {until: systemctl is-system-running, every: 5s}
        timeout: 5m
        idempotent: true

finally:
  - id: loud
    unmute: true
