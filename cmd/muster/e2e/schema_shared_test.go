//go:build shared

package e2e

import (
	"fmt"
	"strings"
	"testing"

	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

func TestIETFInterfacesInAWriteOfManyPieces(t *testing.T) {
	const folder = "../../../../shared/yang/"
	c := ct.Start(t, devcluster.Options{Servers: 1})
	c.Run("config", "schema", "add", "net", folder+"ietf-ip@2018-02-22.yang", folder+"iana-if-type@2014-05-08.yang", folder+"ietf-system@2014-08-06.yang").
		Expect(0, "Added ietf-interfaces.", "Added ietf-netconf-acm.")

	items := make([]string, 10_000)
	for i := range items {
		items[i] = fmt.Sprintf(`{"name":"eth%d","type":"iana-if-type:ethernetCsmacd","description":"%0400d",`+
			`"ietf-ip:ipv6":{"address":[{"ip":"2001:DB8::%[1]X","prefix-length":64}]}}`, i, i)
	}
	document := ct.WriteFile(t, "net.json", `{"ietf-interfaces:interfaces":{"interface":[`+strings.Join(items, ",")+"]}}")
	c.Run("config", "apply", "net", "-f", document).Expect(0, "Committed revision 2")

	const address = "/ietf-interfaces:interfaces/interface[name=eth9999]/ietf-ip:ipv6/address[ip=2001:db8:0::270F]"
	c.Run("config", "get", "net", address+"/ip").Expect(0, "2001:db8::270f")
	c.Run("config", "set", "net", address+"/prefix-length", "129").Expect(2, "outside the range 0..128")
	c.Run("config", "delete", "net", address+"/prefix-length").Expect(2, "it is mandatory")
}
