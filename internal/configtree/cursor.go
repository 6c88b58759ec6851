package configtree

// maxHeight is never reached: each further level takes eight times the insertions.
const maxHeight = 20

// cursor walks the entries of a page in order, opening pages only as needed, so
// that two cursors can step over the pages that their trees share.
type cursor struct {
	position int
	count    int
	entries  []entry            // the rest of the open leaf
	pending  [maxHeight][]*page // the unopened pages of each level; none is empty
	levels   int
}

func newCursor(p *page) cursor {
	c := cursor{count: p.len()}
	if p != nil {
		c.enter(p)
	}
	return c
}

func (c *cursor) done() bool { return c.position == c.count }

func (c *cursor) remaining() int { return c.count - c.position }

// peek returns the next entry of a cursor that is not done.
func (c *cursor) peek() entry {
	for len(c.entries) == 0 {
		c.enter(c.popPage())
	}
	return c.entries[0]
}

func (c *cursor) next() entry {
	e := c.peek()
	c.entries = c.entries[1:]
	c.position++
	return e
}

func (c *cursor) enter(p *page) {
	c.entries = p.entries
	if p.pages != nil {
		c.pending[c.levels] = p.pages
		c.levels++
	}
}

func (c *cursor) nextPage() *page { return c.pending[c.levels-1][0] }

func (c *cursor) popPage() *page {
	p, top := c.nextPage(), c.levels-1
	if c.pending[top] = c.pending[top][1:]; len(c.pending[top]) == 0 {
		c.levels = top
	}
	return p
}

// skipShared advances both cursors for as long as they meet the very same
// pages or entries.
func skipShared(x, y *cursor) {
	for !x.done() && !y.done() {
		if len(x.entries) > 0 || len(y.entries) > 0 {
			if x.peek() != y.peek() {
				return
			}
			x.next()
			y.next()
			continue
		}
		switch p, q := x.nextPage(), y.nextPage(); {
		case p == q:
			x.position += x.popPage().count
			y.position += y.popPage().count
		case p.count >= q.count:
			x.enter(x.popPage())
		default:
			y.enter(y.popPage())
		}
	}
}
