version: v2
inputs:
  - directory: api/proto
    exclude_paths: [api/proto/google]
plugins:
  - local: protoc-gen-go
    out: .
    opt: module=github.com/muster-fleet/muster
  - local: protoc-gen-go-grpc
    out: .
    opt: [module=github.com/muster-fleet/muster, require_unimplemented_servers=false]
  - local: protoc-gen-go-vtproto
    out: .
    opt: [module=github.com/muster-fleet/muster, features=marshal+unmarshal+size+clone+equal]
  - local: protoc-gen-grpc-gateway
    out: bin/gateway
    opt: [module=github.com/muster-fleet/muster, standalone=true]
