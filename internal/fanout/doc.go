// Package fanout is the tree that joins the controller to every agent. Orders
// go down it; reports, and evidence of which hosts are alive, come up.
//
//	level 0   Root           the controller, one for each term
//	level 1   Hub            on every server, the controller's own included
//	level 2   Link, Relay    an agent, which may also be a relay
//	level 3   Link           an agent under a relay
//
// Each node talks only to its parent and its children. Heartbeats end at the
// hub, which tells the root only of changes, and tells a new root everything.
//
// Payloads are opaque. They are sent promptly and in order, packed with
// whatever else is waiting, and are dropped when a queue is full or a stream
// breaks: whoever sends orders must repeat them, and agents must answer each.
//
// Servers are trusted and relays are not. A relay only multiplexes sealed
// streams between its children and its server. It can read an order's shared
// payload, and can drop what passes through it, but it cannot read anything
// else, nor alter, forge or replay a message, nor pass off an old order as new.
package fanout
