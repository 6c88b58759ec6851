# yaml-language-server: $schema=../../internal/workflow/schema.json
#
#   muster config set web /upstream/port 8080
#   muster run start examples/config-push/workflow.yaml --on role=web -p domain=shop.example.com
name: config-push
description: Fill in an nginx site for each host, and reload only if nginx accepts it.

params:
  domain: {type: string, description: The site's name.}
  sites: {type: string, default: /etc/nginx/conf.d, description: The folder whose *.conf files nginx includes.}

rollout:
  waves: [1, 100%]

steps:
  - id: site
    dir: ${{ params.sites }}
    sequence:
      - id: fill
        push: {src: site.conf, dest: site.conf.new, mode: "0644", template: true}
        idempotent: true
      - id: install
        script: install.sh
        alert: {severity: warning, summary: nginx refused a pushed site}
  - id: reload
    run: [systemctl, reload, nginx]
    idempotent: true
    alert: true
