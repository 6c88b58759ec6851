package netconf

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/yang"
)

// The error tags of RFC 6241, appendix A.
const (
	accessDenied     = "access-denied"
	badAttribute     = "bad-attribute"
	badElement       = "bad-element"
	dataExists       = "data-exists"
	dataMissing      = "data-missing"
	inUse            = "in-use"
	invalidValue     = "invalid-value"
	lockDenied       = "lock-denied"
	malformedMessage = "malformed-message"
	missingAttribute = "missing-attribute"
	missingElement   = "missing-element"
	notSupported     = "operation-not-supported"
	operationFailed  = "operation-failed"
	resourceDenied   = "resource-denied"
	tooBig           = "too-big"
	unknownElement   = "unknown-element"
	unknownNamespace = "unknown-namespace"
)

// lockLost is the app-tag of a write under a lock that has been taken away.
const lockLost = "lock-lost"

// messageRunes cuts an error message that repeats a long piece of the request.
const messageRunes = 2048

// rpcError is an <rpc-error>.
type rpcError struct {
	layer, tag, appTag, message string
	// path is a place in the store.
	path string
	info []*element
}

func (e *rpcError) Error() string { return e.message }

func failure(tag, format string, args ...any) *rpcError {
	e := &rpcError{layer: "protocol", tag: tag, message: fmt.Sprintf(format, args...)}
	if tag == malformedMessage {
		e.layer = "rpc"
	}
	return e
}

func (e *rpcError) with(info ...*element) *rpcError {
	e.info = append(e.info, info...)
	return e
}

func (e *rpcError) tagged(appTag string) *rpcError {
	e.appTag = appTag
	return e
}

// about names the element and the attribute at fault. Either may be empty.
func (e *rpcError) about(element, attribute string) *rpcError {
	if attribute != "" {
		e = e.with(leaf("bad-attribute", attribute))
	}
	if element != "" {
		e = e.with(leaf("bad-element", element))
	}
	return e
}

func lost(cause *api.Error) *rpcError {
	return failure(operationFailed, "%s; lock again, or unlock, to go on", cause.Message).tagged(lockLost)
}

// asRPCError gives an error of the services its tag.
func asRPCError(err error) *rpcError {
	if e, ok := errors.AsType[*rpcError](err); ok {
		return e
	}
	cause := api.AsError(err)
	e := &rpcError{layer: "application", tag: operationFailed, message: cause.Message}
	switch cause.Code {
	case api.Error_preempted, api.Error_hold_timeout, api.Error_force_released:
		return lost(cause)
	case api.Error_held, api.Error_unconfirmed:
		e.layer, e.tag = "protocol", inUse
	case api.Error_denied, api.Error_unauthenticated:
		e.layer, e.tag = "protocol", accessDenied
	case api.Error_invalid:
		e.tag = invalidValue
	case api.Error_exists:
		e.tag = dataExists
	case api.Error_not_found:
		e.tag = dataMissing
	case api.Error_too_large:
		e.tag = tooBig
	case api.Error_busy:
		e.tag = resourceDenied
	}
	if len(cause.Paths) > 0 {
		e.path = cause.Paths[0]
	}
	v := cause.Violation
	e.tag = cmp.Or(v.GetTag(), e.tag)
	return e.tagged(v.GetAppTag()).about(v.GetElement(), v.GetAttribute())
}

// element needs the schema only for an error that has a path.
func (e *rpcError) element(schema *yang.Schema) *element {
	el := branch("rpc-error", leaf("error-type", e.layer), leaf("error-tag", e.tag), leaf("error-severity", "error"))
	if e.appTag != "" {
		el.add(leaf("error-app-tag", e.appTag))
	}
	if e.path != "" && schema != nil {
		el.add(pathLeaf("error-path", schema, e.path))
	}
	el.add(leaf("error-message", fmt.Sprintf("%.*s", messageRunes, e.message)))
	if e.info != nil {
		el.add(branch("error-info", e.info...))
	}
	return el
}

func pathLeaf(name string, schema *yang.Schema, path string) *element {
	xpath, prefixes := schema.XPath(path)
	return &element{name: name, text: xpath, prefixes: prefixes}
}
