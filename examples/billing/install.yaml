name: billing-install
description: Stop the billing service if it runs, and start the given release.
params:
  program: {type: string, description: The service's binary on the hosts.}
  version: {type: string}
steps:
  - id: stop
    shell: test ! -e billing.pid || kill "$(cat billing.pid)"
  - id: start
    env: {PORT: "${{ host.labels.billing_port }}"}
    # The lock makes the new process wait until the old one has gone.
    shell: |
      rm -f billing.log
      flock --no-fork billing.lock "$MUSTER_PARAM_PROGRAM" -listen "127.0.0.1:$PORT" -version "$MUSTER_PARAM_VERSION" >billing.log 2>&1 &
      echo $! >billing.pid
  - id: listening
    wait: {until: grep -q listening billing.log, every: 100ms}
    timeout: 1m
