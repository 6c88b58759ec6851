package netconf

import (
	"cmp"
	"context"
	"embed"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/yang"
)

const (
	base10 = "urn:ietf:params:netconf:base:1.0"
	base11 = "urn:ietf:params:netconf:base:1.1"

	capabilityPrefix = "urn:ietf:params:netconf:capability:"
	libraryRevision  = "2016-06-21"
	// ownRevision is that of every module in the folder.
	ownRevision = "2027-01-02"
)

//go:embed modules
var ownModules embed.FS

// library is the modules that a session sees: the store's, and those of the protocol.
type library struct {
	id      string
	modules []*api.SchemaModule
}

func (s *session) library(state *fsm.State, schema *yang.Schema) library {
	l := library{id: strconv.FormatUint(state.Configs.Store(s.store).Schema.GetRevision(), 10), modules: slices.Clone(schema.Modules())}
	// The standard modules come without their text, which clients have.
	protocol := []*api.SchemaModule{
		{
			Name: "ietf-netconf", Revision: "2011-06-01", Namespace: baseNamespace,
			Features: []string{"writable-running", "candidate", "confirmed-commit", "rollback-on-error", "validate"},
		},
		{Name: "ietf-netconf-monitoring", Revision: "2010-10-04", Namespace: monitoringNamespace},
		{Name: "ietf-netconf-notifications", Revision: "2012-02-06", Namespace: eventsNamespace},
		{Name: "ietf-yang-library", Revision: libraryRevision, Namespace: libraryNamespace},
		yang.Builtin(),
		ownModule("muster-lock-events", lockEventsNamespace),
	}
	for _, name := range api.LockCapabilities() {
		protocol = append(protocol, ownModule(name, extensionNamespace+name))
	}
	for _, m := range protocol {
		if l.module(m.Name) == nil {
			l.modules = append(l.modules, m)
		}
	}
	return l
}

func ownModule(name, namespace string) *api.SchemaModule {
	text, _ := ownModules.ReadFile("modules/" + name + ".yang") // A test fetches each.
	return &api.SchemaModule{Name: name, Revision: ownRevision, Namespace: namespace, Text: string(text)}
}

func (l library) module(name string) *api.SchemaModule {
	if i := slices.IndexFunc(l.modules, func(m *api.SchemaModule) bool { return m.Name == name }); i >= 0 {
		return l.modules[i]
	}
	return nil
}

// capabilities leaves the modules of YANG 1.1 to the library (RFC 7950, section 5.6.4).
func (l library) capabilities() *element {
	uris := []string{base10, base11}
	for _, name := range []string{
		"writable-running:1.0", "candidate:1.0", "confirmed-commit:1.0", "confirmed-commit:1.1", "rollback-on-error:1.0",
		"validate:1.0", "validate:1.1", "notification:1.0", "interleave:1.0", "yang-library:1.0?revision=" + libraryRevision + "&module-set-id=" + l.id,
	} {
		uris = append(uris, capabilityPrefix+name)
	}
	for _, name := range api.LockCapabilities() {
		uris = append(uris, extensionNamespace+name)
	}
	for _, m := range l.modules {
		if m.BelongsTo == "" && m.YangVersion != "1.1" {
			uris = append(uris, m.Namespace+"?module="+m.Name+query("revision", m.Revision)+query("features", m.Features...)+query("deviations", m.DeviatedBy...))
		}
	}
	list := branch("capabilities")
	for _, uri := range uris {
		list.add(leaf("capability", uri))
	}
	return list
}

func query(name string, values ...string) string {
	if value := strings.Join(values, ","); value != "" {
		return "&" + name + "=" + value
	}
	return ""
}

// schemas lists what get-schema serves (RFC 6022).
func (l library) schemas() *element {
	list := branch("schemas")
	for _, m := range l.modules {
		if m.Text != "" {
			list.add(branch("schema", key("identifier", m.Name), key("version", m.Revision), key("format", "yang"),
				leaf("namespace", cmp.Or(m.Namespace, l.module(m.BelongsTo).GetNamespace())), leaf("location", "NETCONF")))
		}
	}
	return list
}

// modulesState is the YANG library of RFC 7895.
func (l library) modulesState() *element {
	list := branch("modules-state", leaf("module-set-id", l.id))
	for _, m := range l.modules {
		if m.BelongsTo != "" {
			continue
		}
		entry := moduleEntry("module", m).add(leaf("namespace", m.Namespace))
		for _, feature := range m.Features {
			entry.add(leaf("feature", feature))
		}
		for _, name := range m.DeviatedBy {
			entry.add(moduleEntry("deviation", l.module(name)))
		}
		entry.add(leaf("conformance-type", "implement"))
		for _, part := range l.modules {
			if part.BelongsTo == m.Name {
				entry.add(moduleEntry("submodule", part))
			}
		}
		list.add(entry)
	}
	return list
}

func moduleEntry(name string, m *api.SchemaModule) *element {
	return branch(name, key("name", m.GetName()), key("revision", m.GetRevision()))
}

func (s *session) getSchema(ctx context.Context, c *call) error {
	if err := c.need("identifier"); err != nil {
		return err
	}
	state, schema, err := s.read(ctx)
	if err != nil {
		return err
	}
	m, format := s.library(state, schema).module(c.text("identifier")), cmp.Or(c.text("format"), "yang")
	if m.GetText() == "" || cmp.Or(c.text("version"), m.Revision) != m.Revision || format[strings.Index(format, ":")+1:] != "yang" {
		return failure(invalidValue, "there is no schema %q in that version and format; /netconf-state/schemas lists them", c.text("identifier"))
	}
	c.reply = leaf("data", m.Text).in(monitoringNamespace).AppendXML(c.reply)
	return nil
}
