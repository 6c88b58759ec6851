# Upgrades the greeter in each host's work folder. Each step also leaves a line in the file that
# `journal` names, from which the demo checks that none ran twice or out of step.
name: upgrade-greeter
params:
  version: {type: string, required: true}
  releases: {type: string, required: true}
  journal: {type: string, default: /dev/null}
steps:
  - id: check
    shell: test -w . && ./greeterctl greet && echo "$MUSTER_STEP $MUSTER_HOST" >> "$MUSTER_PARAM_JOURNAL"
  - id: uninstall
    shell: ./greeterctl stop && rm greeter && echo "$MUSTER_STEP $MUSTER_HOST" >> "$MUSTER_PARAM_JOURNAL"
  - id: download
    shell: ./greeterctl fetch "$MUSTER_PARAM_RELEASES/greeter-$MUSTER_PARAM_VERSION" greeter.new && echo "$MUSTER_STEP $MUSTER_HOST" >> "$MUSTER_PARAM_JOURNAL"
  - id: install
    shell: chmod 755 greeter.new && mv greeter.new greeter && echo "$MUSTER_STEP $MUSTER_HOST" >> "$MUSTER_PARAM_JOURNAL"
  - id: start
    shell: ./greeter start && echo "$MUSTER_STEP $MUSTER_HOST" >> "$MUSTER_PARAM_JOURNAL"
  - id: verify
    shell: test "$(./greeterctl greet)" = "hello from greeter $MUSTER_PARAM_VERSION" && echo "$MUSTER_STEP $MUSTER_HOST" >> "$MUSTER_PARAM_JOURNAL"
