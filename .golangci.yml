version: "2"
run:
  build-tags: [alertmanager, chaos, docs, netconf, shared, yanglint]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    forbidigo:
      forbid:
        - pattern: ^time\.(Now|Since|Until|After|AfterFunc|Sleep|Tick|NewTimer|NewTicker)$
          msg: the state machine reads no clock; time comes in the log
        - pattern: ^net\.(Dial|Listen|Lookup|Resolve|Interface)
          msg: the state machine does no I/O
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [forbidigo]
        path-except: ^fsm/
      - linters: [forbidigo]
        path: _test\.go$
formatters:
  enable: [gofmt, goimports]
issues:
  max-same-issues: 0
