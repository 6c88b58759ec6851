name: billing
selector: role=web
port_label: billing_port        # The demo's hosts share one address; real ones would have `port: 8080`.
codes:
  - {name: bundle,  from: "json:bundle_serial", issuer: worker, number: {last_digits: 1}}
  - {name: link,    from: "header:X-Link-Id",   issuer: worker, number: {last_digits: 1}}
  - {name: confirm, from: "query:access_code",  issuer: worker, number: {last_digits: 1}, match: "^1065"}
  - {name: request, from: "header:X-Txn",       issuer: external}
initial: {path: /authorize}
health: {path: /healthz, interval: 500ms}
pin_idle: 3s                    # The longest pause in a flow. With people in it, this would be 30m.
