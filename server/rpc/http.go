package rpc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/hashicorp/go-hclog"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/gateway"
	"github.com/muster-fleet/muster/internal/apijson"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/wire"
)

const (
	gatewayBuffer = 64 << 10
	headerBytes   = 16 << 10
	idleTimeout   = 2 * time.Minute
)

// gateways are the services that have HTTP routes.
var gateways = []func(context.Context, *runtime.ServeMux, *grpc.ClientConn) error{
	gateway.RegisterAccessHandler,
	gateway.RegisterAlertsHandler,
	gateway.RegisterClusterHandler,
	gateway.RegisterConfigsHandler,
	gateway.RegisterEventsHandler,
	gateway.RegisterFilesHandler,
	gateway.RegisterHostsHandler,
	gateway.RegisterLocksHandler,
	gateway.RegisterPoolsHandler,
	gateway.RegisterOutputsHandler,
	gateway.RegisterRunsHandler,
	gateway.RegisterSchemasHandler,
	gateway.RegisterWorkflowsHandler,
}

// newHTTPServer turns HTTP into gRPC calls on this same server, over a pipe in memory.
func (s *Server) newHTTPServer() (*http.Server, error) {
	pipe := bufconn.Listen(gatewayBuffer)
	go func() { _ = s.grpc.Serve(pipe) }()
	conn, err := wire.Dial("gateway", nil,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return pipe.DialContext(ctx) }))
	if err != nil {
		return nil, err
	}
	s.peers[peerKey{}] = conn

	routes := runtime.NewServeMux(
		runtime.WithMarshalerOption(runtime.MIMEWildcard, &marshaler{}),
		runtime.WithIncomingHeaderMatcher(func(key string) (string, bool) {
			key = strings.ToLower(key)
			return key, key == wire.IdempotencyKey || key == wire.StaleKey
		}),
		runtime.WithOutgoingHeaderMatcher(func(string) (string, bool) { return "", false }),
		runtime.WithErrorHandler(func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, _ *http.Request, err error) {
			writeError(w, err)
		}),
		runtime.WithRoutingErrorHandler(func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, _ int) {
			writeError(w, api.Errorf(api.Error_not_found, "the API has no %s %.200s", r.Method, r.URL.Path))
		}),
		// Otherwise a form's POST may be served as a GET.
		runtime.WithDisablePathLengthFallback(),
	)
	for _, register := range gateways {
		if err := register(context.Background(), routes, conn); err != nil {
			return nil, err
		}
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", s.serveReady)
	configRoutes{api.NewConfigsClient(conn), routes}.register(mux)
	mux.Handle("/", limitBody(routes))
	return &http.Server{
		Handler: mux, ReadHeaderTimeout: limits.Handshake, IdleTimeout: idleTimeout, MaxHeaderBytes: headerBytes,
		ErrorLog: s.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}, nil
}

// serveReady says whether this server can bring calls to a leader.
func (s *Server) serveReady(w http.ResponseWriter, _ *http.Request) {
	if leadership, _ := s.Replica.Leadership(); leadership.LeaderID == "" || s.Replica.View().Access.Cluster().Id == "" {
		writeError(w, errNoLeader)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

// limitBody reads a body before it is decoded, so that one too large is refused as such.
func limitBody(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limits.RequestBytes))
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			writeError(w, api.Errorf(api.Error_too_large, "the request is above the limit of %d bytes", limits.RequestBytes))
			return
		} else if err != nil {
			writeError(w, api.Errorf(api.Error_invalid, "cannot read the request: %v", err))
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
		next.ServeHTTP(w, r)
	})
}

func writeError(w http.ResponseWriter, err error) {
	failure := api.AsError(err)
	code := runtime.HTTPStatusFromCode(failure.GRPCStatus().Code())
	switch failure.Code {
	case api.Error_too_large:
		code = http.StatusRequestEntityTooLarge
	case api.Error_unauthenticated:
		w.Header().Set("WWW-Authenticate", "Bearer")
	default:
	}
	body, _ := apijson.Marshal(failure)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_, _ = w.Write(append(body, '\n'))
}

// marshaler reads standard JSON, refusing unknown keys, and writes it as the command line does.
type marshaler struct{ runtime.JSONPb }

func (m *marshaler) Marshal(value any) ([]byte, error) {
	switch value := value.(type) {
	case proto.Message:
		return apijson.Marshal(value)
	case map[string]any: // a stream's message, as {"result": …}
		return m.wrap("result", value["result"])
	case map[string]proto.Message: // a stream's end, as {"error": …}
		if ended, ok := value["error"].(*spb.Status); ok {
			return m.wrap("error", api.AsError(status.ErrorProto(ended)))
		}
	}
	return m.JSONPb.Marshal(value)
}

func (m *marshaler) wrap(key string, value any) ([]byte, error) {
	inner, err := m.Marshal(value)
	if err != nil {
		return nil, err
	}
	return json.Marshal(map[string]json.RawMessage{key: inner})
}
