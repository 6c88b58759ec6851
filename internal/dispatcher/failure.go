package dispatcher

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/muster-fleet/muster/internal/routing"
	"github.com/muster-fleet/muster/internal/routing/router"
)

// The headers of an answer that is the dispatcher's own.
const (
	errorHeader    = "Muster-Error"
	deliveryHeader = "Muster-Delivery"
	neverSent      = "never-sent"
	mayHaveRun     = "may-have-run"
)

// failure is such an answer. Its message names no address and quotes no request.
type failure struct {
	status   int
	Code     string `json:"error"`
	Message  string `json:"message"`
	Delivery string `json:"delivery"`
}

func (f *failure) Error() string { return f.Message }

func refusal(status int, format string, args ...any) error {
	return &failure{status: status, Code: "bad_request", Message: fmt.Sprintf(format, args...)}
}

var errBadBody error = &failure{status: http.StatusBadRequest, Code: "bad_request", Message: "the body of the request is malformed, or did not arrive in full"}

func explain(err error) (f failure) {
	own, refused := errors.AsType[*failure](err)
	sent := errors.Is(err, router.ErrMayHaveRun)
	switch {
	case refused:
		f = *own
	case sent && errors.Is(err, os.ErrDeadlineExceeded):
		f = failure{status: http.StatusGatewayTimeout, Code: "worker_timeout", Message: "the worker did not answer in time"}
	case sent:
		f = failure{status: http.StatusBadGateway, Code: "worker_failed", Message: errBadResponse.Error()}
	case errors.Is(err, routing.ErrBodyTooLarge):
		f = failure{status: http.StatusRequestEntityTooLarge, Code: "body_too_large", Message: err.Error()}
	default:
		f = unavailable(err)
	}
	if f.Delivery = neverSent; sent {
		f.Delivery = mayHaveRun
	}
	return f
}

func unavailable(err error) failure {
	for _, known := range []struct {
		err  error
		code string
	}{
		{routing.ErrNoWorker, "no_worker"}, {routing.ErrStrict, "worker_unhealthy"}, {router.ErrUnreachable, "worker_unreachable"},
		{router.ErrNoQuorum, "no_quorum"}, {router.ErrPinsFull, "pins_full"},
	} {
		if errors.Is(err, known.err) {
			return failure{status: http.StatusServiceUnavailable, Code: known.code, Message: known.err.Error()}
		}
	}
	return failure{status: http.StatusServiceUnavailable, Code: "stopping", Message: "the dispatcher is stopping"}
}

// fail answers a request that got no answer from a worker. It returns whether the connection goes on.
func (s *session) fail(err error, keep bool) bool {
	if errors.Is(err, errGone) {
		return false
	}
	if s.badBody.Load() {
		err = fmt.Errorf("%w: %w", router.ErrMayHaveRun, errBadBody)
	}
	f := explain(err)
	if s.metrics.fail(f.Code); f.status >= http.StatusBadGateway && f.status <= http.StatusGatewayTimeout {
		s.complain("a request failed", err)
	}
	body, _ := json.Marshal(f) // Strings always encode.
	out := fmt.Appendf(s.out[:0], "HTTP/1.1 %d %s\r\n", f.status, http.StatusText(f.status))
	out = appendField(appendField(out, errorHeader, f.Code), deliveryHeader, f.Delivery)
	out = appendNumber(appendField(out, "Content-Type", "application/json"), "Content-Length", len(body)+1)
	if out = s.endHead(out, keep); s.request.Method != http.MethodHead {
		out = append(append(out, body...), '\n')
	}
	return s.write(out) == nil && keep
}
