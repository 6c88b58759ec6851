# yaml-language-server: $schema=../../internal/workflow/schema.json
#
#   muster run start examples/app-upgrade/workflow.yaml --on role=web -p version=2.4 -p archive=/tmp/shop-2.4.tar.gz
name: app-upgrade
description: Unpack a release beside the running one, switch to it, and go back if it is not healthy.

params:
  version: {type: string, description: Names the release's folder.}
  archive: {type: string, description: The release as a .tar.gz on this machine.}
  home: {type: string, default: /opt/shop, description: Holds releases/ and the link named current.}
  services: {type: list, default: [shop-api, shop-worker], description: Restarted in this order.}
  health_url: {type: string, default: "http://127.0.0.1:8080/healthz"}
  health_timeout: {type: string, default: 2m}

rollout:
  waves: [1, 25%, 100%]
  max_unavailable: {rack: 1}

steps:
  - id: precheck
    shell: test -L "$MUSTER_PARAM_HOME/current" || { echo "no release is installed in $MUSTER_PARAM_HOME"; exit 1; }
    idempotent: true
  - id: upgrade
    dir: ${{ params.home }}
    alert: true
    sequence:
      - id: deliver
        push: {src: "${{ params.archive }}", dest: "releases/${{ params.version }}.tar.gz"}
        idempotent: true
      - id: unpack
        shell: |
          set -e
          mkdir -p "releases/$MUSTER_PARAM_VERSION"
          tar -xzf "releases/$MUSTER_PARAM_VERSION.tar.gz" -C "releases/$MUSTER_PARAM_VERSION"
        idempotent: true
      - id: quiet
        mute: {for: 15m}
      - id: switch
        # The link named fallback exists only while the new release is on trial.
        shell: |
          set -e
          test -L fallback || cp -P current fallback
          ln -sfn "releases/$MUSTER_PARAM_VERSION" next
          mv -T next current
        idempotent: true
      - id: restart
        for_each: ${{ params.services }}
        run: [systemctl, restart, "${{ item }}"]
        timeout: 2m
        retry: {attempts: 3, delay: 2s}
      - id: healthy
        wait: {until: curl -fsS "$MUSTER_PARAM_HEALTH_URL"}
        timeout: ${{ params.health_timeout }}
      - id: keep
        # After a fall-back, start a new run: a resumed one would find the old release healthy.
        shell: |
          test "$(readlink current)" = "releases/$MUSTER_PARAM_VERSION" || { echo "this host fell back; start a new run"; exit 1; }
          rm -f fallback "releases/$MUSTER_PARAM_VERSION.tar.gz"
        idempotent: true

finally:
  - id: fall-back
    shell: |
      set -e
      test -L "$MUSTER_PARAM_HOME/fallback" || exit 0
      mv -T "$MUSTER_PARAM_HOME/fallback" "$MUSTER_PARAM_HOME/current"
      systemctl restart $MUSTER_PARAM_SERVICES
    alert: true
  - id: loud
    unmute: true
