export CGO_ENABLED := 0
export GOFLAGS += -trimpath

TOOLS := $(CURDIR)/bin/tools
export PATH := $(PATH):$(TOOLS)

LINTER := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
GENERATORS := \
	github.com/bufbuild/buf/cmd/buf@v1.75.0 \
	google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12 \
	google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2 \
	github.com/planetscale/vtprotobuf/cmd/protoc-gen-go-vtproto@v0.6.1-0.20240319094008-0393e58bdf10 \
	github.com/grpc-ecosystem/grpc-gateway/v2/protoc-gen-grpc-gateway@v2.34.0
# The module that google/api/annotations.proto is read from.
ANNOTATIONS := github.com/grpc-ecosystem/grpc-gateway@v1.16.0

# need builds each tool that is not on the PATH into bin/tools.
need = for tool in $(1); do command -v $$(basename $${tool%@*}) >/dev/null || GOBIN=$(TOOLS) go install $$tool || exit; done

.PHONY: build demo test lint generate bench

build:
	go build -o bin/muster ./cmd/muster

demo: build
	for version in 1.0 2.0; do go build -ldflags "-X main.version=$$version" -o bin/greeter-$$version ./examples/demo/greeter || exit; done
	go build -o bin/demo ./examples/demo
	bin/demo

.PHONY: demo-billing
demo-billing: build
	go build -o bin/billing-service ./examples/billing/service
	go build -o bin/billing ./examples/billing
	bin/billing

test:
	go test ./...

lint:
	@$(call need,$(LINTER))
	go vet ./...
	golangci-lint run
	cd bench && golangci-lint run . ./member ./worker

# ONLY=GROUP runs one group, JSON=FILE saves the results, and ARGS takes the flags of bin/bench.
bench: build
	go -C bench build -o ../bin/ ./...
	bin/bench -only '$(ONLY)' -json '$(JSON)' $(ARGS)

generate: api/proto/google
	@$(call need,$(GENERATORS))
	buf generate --template api/buf.gen.yaml
	for file in bin/gateway/api/*.go; do sed 's/^package api$$/package gateway/; /^\/\*$$/,/^\*\/$$/d' $$file > api/gateway/$${file##*/}; done
	rm -r bin/gateway

api/proto/google:
	go mod download $(ANNOTATIONS)
	mkdir -p $@/api
	cp $$(go env GOMODCACHE)/$(ANNOTATIONS)/third_party/googleapis/google/api/annotations.proto $$(go env GOMODCACHE)/$(ANNOTATIONS)/third_party/googleapis/google/api/http.proto $@/api

# Checks the fault hooks that only the chaos build has.
.PHONY: test-hooks
test-hooks:
	go test -tags chaos -run ControlFile ./raftstore

# The chaos suite; docs/guarantees.md describes it. Needs root, iproute2 and nftables.
.PHONY: jepsen jepsen-quick jepsen-mutants
jepsen:
	go run ./jepsen -matrix -servers 3,5

jepsen-quick:
	go run ./jepsen -servers 3,5

jepsen-mutants:
	go run ./jepsen -mutant all

# Runs the commands that the docs show. Needs bash and curl.
.PHONY: test-docs
test-docs:
	go test -count=1 -tags docs -run TestManual ./cmd/muster/e2e

.PHONY: test-alertmanager
test-alertmanager:
	go test -count=1 -tags alertmanager -run TestAlertmanager ./cmd/muster/e2e

# Tests against what is kept outside the repository: the table that specifies the host state machine,
# and the IETF's YANG modules.
HOST_TRANSITIONS ?= ../shared/host-transitions.tsv
.PHONY: test-shared
test-shared:
	MUSTER_HOST_TRANSITIONS=$(abspath $(HOST_TRANSITIONS)) go test -count=1 -tags shared ./fsm/host
	go test -count=1 -tags shared -run IETF ./internal/yang ./cmd/muster/e2e

# Compares validation and both encodings with libyang's. Needs yanglint, and the IETF's modules as above.
.PHONY: test-yanglint
test-yanglint:
	go test -count=1 -tags shared,yanglint -v -run Yanglint ./internal/yang

# Drives three servers with stock clients. Needs python3-ncclient, yangcli, yanglint and the IETF's modules.
.PHONY: test-netconf
test-netconf:
	MUSTER_YANG=$(abspath ../shared/yang) go test -count=1 -tags netconf -run TestStockClients ./cmd/muster/e2e
