package testbed

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Order gives a word to a server's disk and clock hooks, which raftstore/chaos.go describes.
func (b *Bed) Order(server *Node, word string) error {
	return b.changeOrders(server, func(words []string) []string { return append(words, word) })
}

// Countermand takes a word back.
func (b *Bed) Countermand(server *Node, word string) error {
	return b.changeOrders(server, func(words []string) []string {
		return slices.DeleteFunc(words, func(other string) bool { return other == word })
	})
}

func (b *Bed) changeOrders(server *Node, change func([]string) []string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.orders[server] = change(b.orders[server])
	// No sync: a fault must not wait for the real disk.
	path := controlFile(server.Name)
	if err := os.WriteFile(path+".new", []byte(strings.Join(b.orders[server], " ")), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func controlFile(name string) string { return filepath.Join(ClusterDir, name+".orders") }
