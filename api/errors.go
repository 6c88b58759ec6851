// Package api holds Muster's public messages and gRPC services, generated from proto/muster/v1.
package api

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Errorf returns an error that keeps its code across gRPC and HTTP.
func Errorf(code Error_Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.GetMessage() }

// Is matches errors by code, so that a sentinel matches whatever the message says.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other.GetCode() == e.GetCode()
}

// GRPCStatus gives the nearest standard code, with the error itself as the detail.
func (e *Error) GRPCStatus() *status.Status {
	plain := status.New(e.GetCode().standard(), e.GetMessage())
	if detailed, err := plain.WithDetails(e); err == nil {
		return detailed
	}
	return plain
}

// AsError finds the Error in err, be it local or from a gRPC call. A call that failed in transit
// may have been served, so its outcome is unknown. The result is nil only for nil.
func AsError(err error) *Error {
	if err == nil {
		return nil
	}
	if own, ok := errors.AsType[*Error](err); ok {
		return &Error{Code: own.GetCode(), Message: err.Error(), Paths: own.GetPaths(), Violation: own.GetViolation()}
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return &Error{Code: Error_cancelled, Message: err.Error()}
	}
	remote := status.Convert(err)
	for _, detail := range remote.Details() {
		if own, ok := detail.(*Error); ok {
			return own
		}
	}
	code := Error_internal
	switch remote.Code() {
	case codes.Unavailable, codes.Canceled, codes.DeadlineExceeded:
		code = Error_outcome_unknown
	case codes.ResourceExhausted:
		code = Error_too_large
	case codes.InvalidArgument:
		code = Error_invalid
	case codes.NotFound, codes.Unimplemented:
		code = Error_not_found
	}
	return &Error{Code: code, Message: remote.Message()}
}

// HasCode reports whether err is an error with the given code.
func HasCode(err error, code Error_Code) bool {
	return err != nil && AsError(err).GetCode() == code
}

// Transient reports whether the same call may succeed later. It is safe to send again if it is
// repeatable or deduplicated.
func (c Error_Code) Transient() bool {
	return c == Error_busy || c == Error_unavailable || c == Error_outcome_unknown
}

func (c Error_Code) standard() codes.Code {
	switch c {
	case Error_internal:
		return codes.Internal
	case Error_invalid, Error_too_large:
		return codes.InvalidArgument
	case Error_not_found:
		return codes.NotFound
	case Error_exists:
		return codes.AlreadyExists
	case Error_unauthenticated:
		return codes.Unauthenticated
	case Error_denied:
		return codes.PermissionDenied
	case Error_busy, Error_slow_watcher:
		return codes.ResourceExhausted
	case Error_unavailable:
		return codes.Unavailable
	case Error_outcome_unknown:
		// Not Unavailable, which invites a blind retry.
		return codes.DeadlineExceeded
	case Error_compacted:
		return codes.OutOfRange
	case Error_cancelled:
		return codes.Canceled
	default:
		return codes.Aborted
	}
}
