package wire

import (
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/muster-fleet/muster/api"
)

var rules sync.Map // by full method name

// RuleOf returns the rule of a method such as /muster.v1.Locks/Acquire; nil if it has none.
func RuleOf(method string) *api.Rule {
	if known, ok := rules.Load(method); ok {
		return known.(*api.Rule)
	}
	descriptor := describe(method)
	if descriptor == nil {
		return nil
	}
	rule := proto.GetExtension(descriptor.Options(), api.E_Rule).(*api.Rule)
	rules.Store(method, rule)
	return rule
}

// Canonical encodes a known method's request again, with its maps in order. A malformed one comes
// back as it is.
func Canonical(method string, request []byte) []byte {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(describe(method).Input().FullName())
	if err != nil {
		return request
	}
	message := kind.New().Interface()
	if proto.Unmarshal(request, message) != nil {
		return request
	}
	canonical, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		return request
	}
	return canonical
}

func describe(method string) protoreflect.MethodDescriptor {
	name := strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", ".")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	descriptor, _ := found.(protoreflect.MethodDescriptor)
	return descriptor
}
