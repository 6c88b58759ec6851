// Command member is one node of a memberlist pool with the library's defaults
// for a LAN, and encryption. It prints "join NAME" and "leave NAME" as it learns
// of them.
//
//	member NAME PORT HEX_KEY [SEED_ADDRESS]
package main

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"

	"github.com/hashicorp/memberlist"
)

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: member NAME PORT HEX_KEY [SEED_ADDRESS]")
	}
	port, portErr := strconv.Atoi(os.Args[2])
	key, keyErr := hex.DecodeString(os.Args[3])
	if err := errors.Join(portErr, keyErr); err != nil {
		log.Fatal(err)
	}
	events := make(chan memberlist.NodeEvent, 64)
	config := memberlist.DefaultLANConfig()
	config.Name, config.BindAddr, config.BindPort, config.SecretKey = os.Args[1], "127.0.0.1", port, key
	config.Events, config.LogOutput = &memberlist.ChannelEventDelegate{Ch: events}, io.Discard
	pool, err := memberlist.Create(config)
	if err == nil {
		_, err = pool.Join(os.Args[4:])
	}
	if err != nil {
		log.Fatal(err)
	}
	for event := range events {
		switch event.Event {
		case memberlist.NodeJoin:
			fmt.Println("join", event.Node.Name)
		case memberlist.NodeLeave:
			fmt.Println("leave", event.Node.Name)
		}
	}
}
