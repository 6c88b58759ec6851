// Package table provides the ordered, copy-on-write maps that the replicated state is made of.
package table

import (
	"cmp"
	"iter"
	"sync/atomic"

	"github.com/tidwall/btree"
)

// degree keeps nodes small, because the first write after a Clone copies a path of them.
const degree = 16

// Table is an ordered map. Its values must not be changed once set: clones share them.
// It may not be changed while it is being ranged over.
type Table[K, V any] struct {
	// The tree holds *row[K, V] behind an interface. A generic tree would be compiled again for
	// each table in every package that imports the state, which takes minutes.
	tree *btree.BTree
	// spare is lent to one search at a time; others that run meanwhile make their own.
	spare *atomic.Pointer[probe[K, V]]
}

// probe saves a search from allocating its key, and starts it where the last one ended.
type probe[K, V any] struct {
	row  row[K, V]
	hint btree.PathHint
}

func (t Table[K, V]) borrow(key K) *probe[K, V] {
	p := t.spare.Swap(nil)
	if p == nil {
		p = new(probe[K, V])
	}
	p.row.key = key
	return p
}

type row[K, V any] struct {
	key   K
	value V
}

// New returns an empty table in the natural order of its keys.
func New[K cmp.Ordered, V any]() Table[K, V] {
	return over[K, V](newTree(func(a, b any) bool { return a.(*row[K, V]).key < b.(*row[K, V]).key }))
}

// NewFunc returns an empty table in the order that less gives.
func NewFunc[K, V any](less func(a, b K) bool) Table[K, V] {
	return over[K, V](newTree(func(a, b any) bool { return less(a.(*row[K, V]).key, b.(*row[K, V]).key) }))
}

func over[K, V any](tree *btree.BTree) Table[K, V] {
	return Table[K, V]{tree, new(atomic.Pointer[probe[K, V]])}
}

func newTree(less func(a, b any) bool) *btree.BTree {
	return btree.NewOptions(less, btree.Options{Degree: degree, NoLocks: true})
}

// Clone returns an independent table in constant time. It counts as a write to t.
func (t Table[K, V]) Clone() Table[K, V] { return over[K, V](t.tree.Copy()) }

// Len returns the number of rows.
func (t Table[K, V]) Len() int { return t.tree.Len() }

// Get returns the value of key, and whether there is one.
func (t Table[K, V]) Get(key K) (value V, ok bool) {
	p := t.borrow(key)
	found, ok := t.tree.GetHint(&p.row, &p.hint).(*row[K, V])
	t.spare.Store(p)
	if ok {
		value = found.value
	}
	return value, ok
}

// Set gives key a value.
func (t Table[K, V]) Set(key K, value V) {
	p := t.borrow(key)
	t.tree.SetHint(&row[K, V]{key, value}, &p.hint)
	t.spare.Store(p)
}

// Delete removes key, and reports whether it was there.
func (t Table[K, V]) Delete(key K) bool {
	p := t.borrow(key)
	defer t.spare.Store(p)
	return t.tree.DeleteHint(&p.row, &p.hint) != nil
}

// First returns the lowest row, and whether there is one.
func (t Table[K, V]) First() (key K, value V, ok bool) {
	found, ok := t.tree.Min().(*row[K, V])
	if ok {
		key, value = found.key, found.value
	}
	return key, value, ok
}

// All ranges over every row in order.
func (t Table[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) { t.tree.Ascend(nil, visit(yield)) }
}

// Values ranges over every value in the order of the keys.
func (t Table[K, V]) Values() iter.Seq[V] {
	return func(yield func(V) bool) {
		t.tree.Ascend(nil, func(item any) bool { return yield(item.(*row[K, V]).value) })
	}
}

// From ranges upwards over the rows at or above key.
func (t Table[K, V]) From(key K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		p := t.borrow(key)
		t.tree.AscendHint(&p.row, visit(yield), &p.hint)
		t.spare.Store(p)
	}
}

// DownFrom ranges downwards over the rows at or below key.
func (t Table[K, V]) DownFrom(key K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) { t.tree.Descend(&row[K, V]{key: key}, visit(yield)) }
}

func visit[K, V any](yield func(K, V) bool) func(any) bool {
	return func(item any) bool {
		r := item.(*row[K, V])
		return yield(r.key, r.value)
	}
}
