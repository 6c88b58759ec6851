name: billing-upgrade
description: Upgrade the billing service one host at a time, and lose no transaction.
params:
  program: {type: string, description: The service's binary on the hosts.}
  version: {type: string}
rollout: {max_unavailable: {role: 1}}
steps:
  - drain: billing
  - {id: install, use: install.yaml, with: {program: "${{ params.program }}", version: "${{ params.version }}"}}
  - undrain: billing
