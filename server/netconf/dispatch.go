package netconf

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/beevik/etree"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
)

const (
	declaration = `<?xml version="1.0" encoding="UTF-8"?>`
	replyEnd    = "</rpc-reply>"
)

// operation is one that a client can ask for.
type operation struct {
	namespace string
	role      api.Rule_Role
	// parameters are the names of the elements that it takes.
	parameters []string
	run        func(*session, context.Context, *call) error
}

func operationNamed(name string) (op operation, known bool) {
	base := func(role api.Rule_Role, run func(*session, context.Context, *call) error, parameters ...string) operation {
		return operation{baseNamespace, role, parameters, run}
	}
	switch name {
	case "get":
		op = base(api.Rule_viewer, (*session).get, "filter")
	case "get-config":
		op = base(api.Rule_viewer, (*session).getConfig, "source", "filter")
	case "edit-config":
		op = base(api.Rule_operator, (*session).editConfig, "target", "default-operation", "test-option", "error-option", "config")
	case "copy-config":
		op = base(api.Rule_operator, (*session).copyConfig, "target", "source")
	case "delete-config":
		op = base(api.Rule_operator, (*session).deleteConfig, "target")
	case "validate":
		op = base(api.Rule_viewer, (*session).validate, "source")
	case "commit":
		op = base(api.Rule_operator, (*session).commit, "confirmed", "confirm-timeout", "persist", "persist-id")
	case "cancel-commit":
		op = base(api.Rule_operator, (*session).cancelCommit, "persist-id")
	case "discard-changes":
		op = base(api.Rule_operator, (*session).discardChanges)
	case "lock":
		op = base(api.Rule_operator, (*session).lock, "target", "timeout", "priority", api.UnlockAfterCommitting, "config")
	case "unlock":
		op = base(api.Rule_operator, (*session).unlock, "target")
	case "close-session":
		op = base(api.Rule_viewer, (*session).closeSession)
	case "kill-session":
		op = base(api.Rule_viewer, (*session).killSession, "session-id")
	case "create-subscription":
		op = operation{notificationNamespace, api.Rule_viewer, []string{"stream", "filter", "startTime", "stopTime"}, (*session).subscribe}
	case "get-schema":
		op = operation{monitoringNamespace, api.Rule_viewer, []string{"identifier", "version", "format"}, (*session).getSchema}
	}
	return op, op.run != nil
}

// call is one operation's parameters, and its reply so far. If it adds nothing, that is <ok/>.
type call struct {
	name       string
	parameters map[string]*etree.Element
	reply      []byte
}

// answer returns the one reply to a message.
func (s *session) answer(ctx context.Context, text []byte) []byte {
	request, err := parse(text)
	if err != nil {
		return s.refusal(request, err)
	}
	c := &call{reply: startReply(request)}
	start := len(c.reply)
	if err := s.dispatch(ctx, request, c); err != nil {
		return s.refusal(request, err)
	}
	if len(c.reply) == start {
		c.reply = append(c.reply, "<ok/>"...)
	}
	return append(c.reply, replyEnd...)
}

// startReply repeats the attributes of the request, which may be nil.
func startReply(request *etree.Element) []byte {
	b := appendAttribute([]byte(declaration+"<rpc-reply"), "xmlns", baseNamespace)
	if request != nil {
		for _, attribute := range request.Attr {
			if name := attribute.FullKey(); name != "xmlns" {
				b = appendAttribute(b, name, attribute.Value)
			}
		}
	}
	return append(b, '>')
}

func (s *session) refusal(request *etree.Element, err error) []byte {
	e := asRPCError(err)
	if e.tag == malformedMessage && !s.framer.chunked {
		e.tag = operationFailed // base:1.0 has no such tag.
	}
	schema, _ := s.schemaIn(s.rpc.Replica.View())
	return append(e.element(schema).AppendXML(startReply(request)), replyEnd...)
}

func (s *session) dispatch(ctx context.Context, request *etree.Element, c *call) error {
	asked := request.ChildElements()
	switch {
	case request.Tag != "rpc":
		return failure(unknownElement, "a request is an <rpc>, not a <%s>", request.Tag).about(request.Tag, "")
	case !unqualified(request.NamespaceURI()):
		return foreign(request, baseNamespace)
	case request.SelectAttr("message-id") == nil:
		e := failure(missingAttribute, "an <rpc> needs a message-id").about("rpc", "message-id")
		e.layer = "rpc"
		return e
	case len(asked) == 0:
		return failure(missingElement, "the <rpc> holds no operation").about("rpc", "")
	case len(asked) > 1:
		return failure(unknownElement, "an <rpc> holds one operation").about(asked[1].Tag, "")
	}
	c.name, c.parameters = asked[0].Tag, map[string]*etree.Element{}
	op, known := operationNamed(c.name)
	if namespace := asked[0].NamespaceURI(); !known || namespace != op.namespace && !unqualified(namespace) {
		return failure(notSupported, "this server has no operation <%s> in the namespace %q", c.name, namespace)
	}
	if !s.token.Role.Allows(op.role) {
		return failure(accessDenied, "<%s> needs the role %s, and %q has the role %s", c.name, op.role, s.token.Name, s.token.Role)
	}
	for el := range asked[0].ChildElementsSeq() {
		own := op.namespace
		if extension := extensionOf(el.Tag); extension != "" && c.name == "lock" {
			own = extensionNamespace + extension
		}
		switch namespace := el.NamespaceURI(); {
		case !slices.Contains(op.parameters, el.Tag):
			return failure(unknownElement, "<%s> takes no <%s>", c.name, el.Tag).about(el.Tag, "")
		case namespace != own && !unqualified(namespace):
			return foreign(el, own)
		case c.parameters[el.Tag] != nil:
			return failure(badElement, "<%s> takes only one <%s>", c.name, el.Tag).about(el.Tag, "")
		}
		c.parameters[el.Tag] = el
	}
	return op.run(s, ctx, c)
}

func foreign(el *etree.Element, want string) error {
	return failure(unknownNamespace, "<%s> belongs in the namespace %s", el.Tag, want).about(el.Tag, "").with(leaf("bad-namespace", el.NamespaceURI()))
}

func (c *call) has(name string) bool { return c.parameters[name] != nil }

func (c *call) need(name string) error {
	if !c.has(name) {
		return failure(missingElement, "<%s> needs a <%s>", c.name, name).about(name, "")
	}
	return nil
}

// text returns a parameter's value, or nothing if it is absent.
func (c *call) text(name string) string {
	if !c.has(name) {
		return ""
	}
	return trimmed(c.parameters[name])
}

// choice returns a parameter that has one of the given values, by default the first.
func (c *call) choice(name string, values ...string) (string, error) {
	if !c.has(name) {
		return values[0], nil
	}
	if !slices.Contains(values, c.text(name)) {
		return "", failure(invalidValue, "<%s> is one of %q, not %q", name, values, c.text(name)).about(name, "")
	}
	return c.text(name), nil
}

// number returns a parameter of 32 bits, or zero if it is absent.
func (c *call) number(name string, least uint64) (uint64, error) {
	n, err := strconv.ParseUint(c.text(name), 10, 32)
	if c.has(name) && (err != nil || n < least) {
		return 0, failure(invalidValue, "<%s> is a number from %d to %d, not %q", name, least, uint32(math.MaxUint32), c.text(name)).about(name, "")
	}
	return n, nil
}

// datastore is one of a store's two, or a set of them.
type datastore uint8

const (
	running datastore = 1 << iota
	candidate
)

func (d datastore) String() string {
	if d == running {
		return "running"
	}
	return "candidate"
}

// datastore reads a <source> or a <target>.
func (c *call) datastore(name string) (datastore, error) {
	if err := c.need(name); err != nil {
		return 0, err
	}
	switch named := c.parameters[name].ChildElements(); {
	case len(named) == 0:
		return 0, failure(missingElement, "<%s> needs <running/> or <candidate/>", name).about(name, "")
	case len(named) > 1:
		return 0, failure(badElement, "<%s> names one datastore", name).about(named[1].Tag, "")
	case named[0].Tag == running.String():
		return running, nil
	case named[0].Tag == candidate.String():
		return candidate, nil
	default:
		return 0, failure(unknownElement, "the datastores are <running/> and <candidate/>; there is no <%s>", named[0].Tag).about(named[0].Tag, "")
	}
}

// inline returns the <config> that is given as the <source>, or nil.
func (c *call) inline() *etree.Element {
	if source := c.parameters["source"]; source != nil && len(source.ChildElements()) == 1 {
		return source.SelectElement("config")
	}
	return nil
}

func (s *session) closeSession(ctx context.Context, _ *call) error {
	// The end of the session must not cut off this reply.
	s.stopLease()
	s.closed = true
	return s.end(ctx, &statepb.EndNetconf{Session: s.id, Reason: statepb.EndNetconf_closed})
}

// killSession ends a session on any server. It takes locks away, so another token's needs an admin.
func (s *session) killSession(ctx context.Context, c *call) error {
	id, err := c.number("session-id", 1)
	if err := cmp.Or(c.need("session-id"), err); err != nil {
		return err
	}
	state, _, err := s.read(ctx)
	if err != nil {
		return err
	}
	switch victim, _ := state.Locks.Session(id); {
	case id == s.id:
		return failure(invalidValue, "session %d is this one; use <close-session>", id)
	case victim.GetNetconf() == nil:
		return failure(invalidValue, "there is no NETCONF session %d", id)
	case victim.Actor != s.token.Name && !s.token.Role.Allows(api.Rule_admin):
		return failure(accessDenied, "session %d belongs to %s, so killing it needs the role admin", id, victim.Actor)
	}
	return s.end(ctx, &statepb.EndNetconf{Session: id, Reason: statepb.EndNetconf_killed, KilledBy: s.id})
}
