package rpc

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/apijson"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/wire"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

var editOfMethod = map[string]api.ConfigEdit_Op{
	http.MethodPut:    api.ConfigEdit_replace,
	http.MethodPatch:  api.ConfigEdit_merge,
	http.MethodPost:   api.ConfigEdit_create,
	http.MethodDelete: api.ConfigEdit_delete,
}

// configRoutes are those that the gateway cannot generate: their bodies are plain values, or they
// wait for a queued write.
type configRoutes struct {
	configs api.ConfigsClient
	gateway *runtime.ServeMux
}

func (c configRoutes) register(mux *http.ServeMux) {
	for _, pattern := range []string{"/v1/config/{store}", "/v1/config/{store}/{path...}"} {
		mux.Handle("GET "+pattern, c.handle(c.get))
		for method := range editOfMethod {
			mux.Handle(method+" "+pattern, c.handle(c.edit))
		}
	}
	mux.Handle("POST /v1/stores/{store}/write", c.handle(c.writeMany))
}

func (c configRoutes) handle(serve func(context.Context, http.Header, *http.Request) ([]byte, error)) http.Handler {
	return limitBody(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body []byte
		ctx, err := runtime.AnnotateContext(r.Context(), c.gateway, r, "")
		if err == nil {
			body, err = serve(ctx, w.Header(), r)
		}
		if err != nil {
			writeError(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(append(body, '\n'))
	}))
}

func (c configRoutes) get(ctx context.Context, header http.Header, r *http.Request) ([]byte, error) {
	request := &api.GetConfigRequest{Store: r.PathValue("store"), Path: configPath(r.URL)}
	if err := fromQuery(r.URL.Query(), []string{"candidate", "revision"}, request); err != nil {
		return nil, err
	}
	response, err := c.configs.GetConfig(ctx, request)
	if err != nil {
		return nil, err
	}
	header.Set("Muster-Revision", strconv.FormatUint(response.Revision, 10))
	return response.Value.Json, nil
}

func (c configRoutes) edit(ctx context.Context, _ http.Header, r *http.Request) ([]byte, error) {
	edit := &api.ConfigEdit{Op: editOfMethod[r.Method], Path: configPath(r.URL)}
	if r.Method != http.MethodDelete {
		body, _ := io.ReadAll(r.Body) // It is in memory.
		if strings.Contains(r.Header.Get("Content-Type"), "yaml") {
			document, err := yamldoc.Parse("body", body)
			if err != nil {
				return nil, api.Errorf(api.Error_invalid, "%v", err)
			}
			body = document.JSON()
		}
		edit.Value = &api.ConfigValue{Json: body}
	}
	store, edits, query := r.PathValue("store"), []*api.ConfigEdit{edit}, r.URL.Query()
	if query.Has("token") {
		request := &api.EditCandidateRequest{Store: store, Edits: edits}
		if err := fromQuery(query, []string{"token"}, request); err != nil {
			return nil, err
		}
		return marshal(c.configs.EditCandidate(ctx, request))
	}
	request := &api.WriteConfigRequest{Store: store, Edits: edits, Options: &api.CommitOptions{}}
	known := []string{"reason", "if_revision", "confirm_within", "priority", "wait", "dry_run"}
	if err := fromQuery(query, known, request, request.Options); err != nil {
		return nil, err
	}
	if query.Has("dry_run") && query.Get("dry_run") != "false" {
		return marshal(c.configs.PreviewConfig(ctx, request))
	}
	return marshal(c.write(ctx, request))
}

func (c configRoutes) writeMany(ctx context.Context, _ http.Header, r *http.Request) ([]byte, error) {
	request := &api.WriteConfigRequest{}
	body, _ := io.ReadAll(r.Body) // It is in memory.
	if err := json.Unmarshal(body, request); err != nil {
		return nil, api.Errorf(api.Error_invalid, "cannot read the request: %v", err)
	}
	if r.URL.RawQuery != "" {
		return nil, api.Errorf(api.Error_invalid, "this route takes its options in the body, not in the query")
	}
	request.Store = r.PathValue("store")
	return marshal(c.write(ctx, request))
}

// write waits for a write that has queued, and withdraws it if the caller goes away first.
func (c configRoutes) write(ctx context.Context, request *api.WriteConfigRequest) (*api.ConfigCommit, error) {
	commit, err := c.configs.WriteConfig(ctx, request)
	if commit.GetWaiting() == nil {
		return commit, err
	}
	headers, _ := metadata.FromOutgoingContext(ctx)
	headers.Delete(wire.IdempotencyKey) // It belongs to the write alone.
	ctx = metadata.NewOutgoingContext(ctx, headers)
	ended, err := c.configs.AwaitStoreLock(ctx, &api.AwaitStoreLockRequest{Store: request.Store, Id: commit.Waiting.Id, State: api.StoreLock_held})
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limits.LeaderWait)
		defer cancel()
		if ended, err = c.configs.UnlockStore(ctx, &api.UnlockStoreRequest{Store: request.Store, Id: commit.Waiting.Id}); err != nil {
			return nil, api.Errorf(api.Error_outcome_unknown, "the write had queued, and its outcome is not known: %v", api.AsError(err))
		}
	}
	return ended.Outcome()
}

func marshal(message proto.Message, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return apijson.Marshal(message)
}

// configPath returns the path in a store that a URL names. A %2F in a name is part of that name.
func configPath(u *url.URL) string {
	var path strings.Builder
	for _, segment := range strings.Split(u.EscapedPath(), "/")[strings.Count("/v1/config/store/", "/"):] {
		segment, _ = url.PathUnescape(segment) // EscapedPath is valid.
		name, _, _ := strings.Cut(segment, "[")
		path.WriteString("/" + strings.ReplaceAll(name, "/", "~1") + segment[len(name):])
	}
	return path.String()
}

// fromQuery fills messages from a query. It refuses what is not known: a misspelt condition must
// not become a write without one.
func fromQuery(query url.Values, known []string, messages ...proto.Message) error {
	for _, key := range slices.Sorted(maps.Keys(query)) {
		if !slices.Contains(known, key) {
			return api.Errorf(api.Error_invalid, "unknown parameter %q; this request takes %s", key, strings.Join(known, ", "))
		}
	}
	for _, message := range messages {
		if err := runtime.PopulateQueryParameters(message, query, utilities.NewDoubleArray(nil)); err != nil {
			return api.Errorf(api.Error_invalid, "%v", err)
		}
	}
	return nil
}

// NewDecoder lets a request that holds plain values read itself.
func (m *marshaler) NewDecoder(body io.Reader) runtime.Decoder {
	return runtime.DecoderFunc(func(request any) error {
		if _, plain := request.(json.Unmarshaler); plain {
			return json.NewDecoder(body).Decode(request)
		}
		return m.JSONPb.NewDecoder(body).Decode(request)
	})
}
