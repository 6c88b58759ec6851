package supervise

import "bytes"

// Mask replaces each stretch of text that belongs to a secret with three stars.
func Mask(text string, secrets []string) string {
	m := newMasker(secrets)
	return string(m.next([]byte(text))) + string(m.flush())
}

// A masker is Mask for a stream, and gives the same result however the stream is cut.
type masker struct {
	secrets [][]byte
	held    []byte // may be the start of a secret
	hidden  []bool // which held bytes are already known to belong to one
	masking bool   // the last byte let through was hidden
}

func newMasker(secrets []string) *masker {
	m := &masker{}
	for _, s := range secrets {
		if s != "" {
			m.secrets = append(m.secrets, []byte(s))
		}
	}
	return m
}

// next takes a chunk, and returns as much of the stream as is safe to show.
func (m *masker) next(chunk []byte) []byte {
	if len(m.secrets) == 0 {
		return chunk
	}
	m.held = append(m.held, chunk...)
	m.hidden = append(m.hidden, make([]bool, len(chunk))...)
	safe := len(m.held)
	for _, secret := range m.secrets {
		m.hide(secret)
		for start := max(len(m.held)-len(secret)+1, 0); start < safe; start++ {
			if bytes.HasPrefix(secret, m.held[start:]) {
				safe = start
			}
		}
	}
	return m.release(safe)
}

// hide marks every occurrence of the secret, overlapping ones too.
func (m *masker) hide(secret []byte) {
	for start, marked := 0, 0; ; start++ {
		i := bytes.Index(m.held[start:], secret)
		if i < 0 {
			return
		}
		start += i
		for marked = max(marked, start); marked < start+len(secret); marked++ {
			m.hidden[marked] = true
		}
	}
}

// flush ends the stream.
func (m *masker) flush() []byte { return m.release(len(m.held)) }

func (m *masker) release(n int) []byte {
	shown := make([]byte, 0, n)
	for i, hidden := range m.hidden[:n] {
		if !hidden {
			shown = append(shown, m.held[i])
		} else if !m.masking {
			shown = append(shown, "***"...)
		}
		m.masking = hidden
	}
	m.held = append(m.held[:0], m.held[n:]...)
	m.hidden = append(m.hidden[:0], m.hidden[n:]...)
	return shown
}
