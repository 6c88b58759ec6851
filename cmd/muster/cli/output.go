package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/internal/apijson"
)

// format is the value of --output.
type format struct{ json bool }

func (f *format) Type() string { return "table|json" }

func (f *format) String() string {
	if f.json {
		return "json"
	}
	return "table"
}

func (f *format) Set(value string) error {
	if f.json = strings.EqualFold(value, "json"); !f.json && !strings.EqualFold(value, "table") {
		return errors.New("use table or json")
	}
	return nil
}

// WantsJSON reports whether the command was given -o json.
func WantsJSON(cmd *cobra.Command) bool { return cmd.Flag("output").Value.String() == "json" }

// IsTerminal reports whether a person is at the other end of a file.
func IsTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// Show prints one result: the message as JSON, or what forPeople writes.
func Show(cmd *cobra.Command, message proto.Message, forPeople func(w io.Writer)) error {
	if WantsJSON(cmd) {
		return PrintJSON(apijson.Marshal(message))
	}
	out := bufio.NewWriter(os.Stdout)
	forPeople(out)
	return out.Flush()
}

// List prints results as a JSON array, or as a table whose header has the given words. For people,
// an empty list is a remark on standard error.
func List[M proto.Message](cmd *cobra.Command, messages []M, whenEmpty, header string, row func(M) []string) error {
	if WantsJSON(cmd) {
		return PrintJSON(apijson.MarshalList(messages))
	}
	if len(messages) == 0 {
		Remarkf("%s", whenEmpty)
		return nil
	}
	out := bufio.NewWriter(os.Stdout)
	Table(out, messages, header, row)
	return out.Flush()
}

// Table writes aligned rows under a header with the given words. An empty cell is a dash.
func Table[T any](w io.Writer, items []T, header string, row func(T) []string) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.ReplaceAll(header, " ", "\t"))
	for _, item := range items {
		cells := row(item)
		for i, cell := range cells {
			cells[i] = Text(cmp.Or(cell, "-"))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	table.Flush()
}

// PrintJSON prints an encoder's result, indented.
func PrintJSON(data []byte, err error) error {
	if err != nil {
		return err
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, data, "", "  "); err != nil {
		return err
	}
	_, err = fmt.Println(indented.String())
	return err
}

// Remarkf tells the user something that is not a result, on standard error.
func Remarkf(format string, args ...any) {
	fmt.Fprintln(os.Stderr, Lines(fmt.Sprintf(format, args...)))
}

// Text makes somebody's text safe for one line of a terminal, by escaping what would control it.
func Text(text string) string { return escape(text, "") }

// Lines is Text that keeps line breaks and tabs.
func Lines(text string) string { return escape(text, "\n\t") }

func escape(text, keep string) string {
	var safe strings.Builder
	for _, r := range text {
		if (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) && !strings.ContainsRune(keep, r) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// Time prints a moment in the local zone; nothing if it is unset.
func Time(moment *timestamppb.Timestamp) string {
	if moment == nil {
		return ""
	}
	return moment.AsTime().Local().Format(time.DateTime)
}

// Duration prints a length of time no more exactly than people read it.
func Duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	default:
		return d.Round(time.Second).String()
	}
}
