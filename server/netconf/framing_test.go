package netconf

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/limits"
)

const testMaxBytes = 100 << 10

func testFramer(in io.Reader, chunked bool) *framer {
	return &framer{in: bufio.NewReader(in), chunked: chunked, maxBytes: testMaxBytes, patience: time.Minute, large: make(chan struct{}, 1)}
}

func readAll(ctx context.Context, f *framer) (messages []string, err error) {
	for {
		m, err := f.read(ctx)
		text := string(m.text)
		if m.release(); err != nil {
			return messages, err
		}
		messages = append(messages, text)
	}
}

func TestFraming(t *testing.T) {
	for _, c := range []struct {
		stream  string
		chunked bool
		want    []string
		err     error
	}{
		{stream: "<a/>]]>]]>\n<b>]]>]</b>]]>]]>\n", want: []string{"<a/>", "<b>]]>]</b>"}},
		{stream: "\n#4\n<a/>\n##\n", want: []string{"<a/>"}},
		{stream: "\n\n#2\n<a\n#4\n\n##\n\n##\n\n#1\nb\n##\n", chunked: true, want: []string{"<a\n##\n", "b"}},
		{stream: "\n#4\n<a", chunked: true},
		{stream: "<a/>]]>]]>", chunked: true, err: errFraming},
		{stream: "#1\na\n##\n", chunked: true, err: errFraming},
		{stream: "\n##\n", chunked: true, err: errFraming},
		{stream: "\n#0\n\n##\n", chunked: true, err: errFraming},
		{stream: "\n#01\na\n##\n", chunked: true, err: errFraming},
		{stream: "\n#-1\na\n##\n", chunked: true, err: errFraming},
		{stream: "\n#1\nab\n##\n", chunked: true, err: errFraming},
		{stream: "\n#4294967296\n", chunked: true, err: errFraming},
		{stream: "\n#4294967295\n", chunked: true, err: errTooBig},
		{stream: strings.Repeat("\n#1\na", testMaxBytes+1), chunked: true, err: errTooBig},
		{stream: strings.Repeat("a", testMaxBytes) + endOfMessage, want: []string{strings.Repeat("a", testMaxBytes)}},
		{stream: strings.Repeat("a", testMaxBytes+1) + endOfMessage, err: errTooBig},
	} {
		got, err := readAll(t.Context(), testFramer(iotest.OneByteReader(strings.NewReader(c.stream)), c.chunked))
		require.ErrorIs(t, err, cmp.Or(c.err, io.EOF), "%.40q", c.stream)
		require.Equal(t, c.want, got, "%.40q", c.stream)
	}
}

func TestAnIdleClientStaysAndASlowOneIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, client := io.Pipe()
		f := testFramer(in, false)
		f.abort = func(err error) { client.CloseWithError(err) }
		go func() {
			for _, piece := range []string{"<a/>]]>]]>\n", "<b/>]]>]]><c", "/>]]>]]>"} {
				if _, err := client.Write([]byte(piece)); err == nil && piece != "<b/>]]>]]><c" {
					time.Sleep(time.Hour)
				} else {
					return
				}
			}
		}()
		got, err := readAll(t.Context(), f)
		require.ErrorIs(t, err, errSlow)
		require.Equal(t, []string{"<a/>", "<b/>"}, got)

		deaf, out := io.Pipe()
		f.out, f.abort = out, func(err error) { deaf.CloseWithError(err) }
		require.ErrorIs(t, f.write([]byte("<ok/>")), errSlow)
	})
}

// FuzzFraming reads any stream. How it is cut into reads must not matter, what was read must
// survive being framed again, and each message must parse or be refused with a tag.
func FuzzFraming(f *testing.F) {
	f.Add("<rpc a='1'><x:get xmlns:x='y'>&#233;<![CDATA[]]></x:get></rpc>]]>]]>\n<!DOCTYPE a>]]>]]>", false)
	f.Add("\n#4\n<rpc\n#2\n/>\n##\n\n#4294967295\n", true)
	f.Add(strings.Repeat("a", 2*chunkBytes)+endOfMessage, false)
	f.Fuzz(func(t *testing.T, stream string, chunked bool) {
		reader := testFramer(strings.NewReader(stream), chunked)
		messages, err := readAll(t.Context(), reader)
		require.Empty(t, reader.large)
		slowly, slowErr := readAll(t.Context(), testFramer(iotest.OneByteReader(strings.NewReader(stream)), chunked))
		require.Equal(t, messages, slowly)
		require.Equal(t, err, slowErr)

		var out bytes.Buffer
		again := testFramer(&out, true)
		again.out = &out
		for _, text := range messages {
			require.LessOrEqual(t, len(text), testMaxBytes)
			root, err := parse([]byte(text))
			if _, tagged := errors.AsType[*rpcError](err); !tagged {
				require.NoError(t, err)
				require.NotNil(t, root)
			}
			if text != "" {
				require.NoError(t, again.write([]byte(text)))
				back, _ := readAll(t.Context(), again)
				require.Equal(t, []string{text}, back)
			}
		}
	})
}

func TestParseRefuses(t *testing.T) {
	var attributes strings.Builder
	for i := range limits.NetconfAttributes + 1 {
		attributes.WriteString(" a" + strings.Repeat("a", i) + "=''")
	}
	for text, tag := range map[string]string{
		"": malformedMessage, "<a>": malformedMessage, "<a></b>": malformedMessage, "<a/><b/>": malformedMessage, "<a/>b": malformedMessage,
		"<a b='1' b='2'/>": malformedMessage, "<a>\xff</a>": malformedMessage, "<a>&b;</a>": malformedMessage,
		"<!DOCTYPE a [<!ENTITY b 'c'>]><a/>":                malformedMessage,
		"<?xml version='1.0' encoding='ISO-8859-1'?><a/>":   malformedMessage,
		strings.Repeat("<a>", limits.NetconfDepth+1):        tooBig,
		"<a" + attributes.String() + "/>":                   tooBig,
		"<a>" + strings.Repeat("<b/>", limits.NetconfNodes): tooBig,
	} {
		_, err := parse([]byte(text))
		require.Error(t, err, "%.40q", text)
		require.Equal(t, tag, asRPCError(err).tag, "%.40q", text)
	}
	root, err := parse([]byte("\ufeff<?xml version='1.0' encoding='utf-8'?>\r\n<a> b <!-- c -->&amp;<![CDATA[<]]></a>\r\n"))
	require.NoError(t, err)
	require.Equal(t, " b &<", root.Text())
}
