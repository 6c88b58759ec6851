// Command bench measures the built binary beside its peers, on loopback, in
// interleaved rounds. Run it with `make bench`.
//
// To add a group, write a func(context.Context, *bench) error in a file of its
// own and list it in groups. locks.go is the example to follow.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// groupTimeout ends a group that hangs. It is added to the time that the flags ask for.
const groupTimeout = 10 * time.Minute

type group struct {
	name string
	run  func(context.Context, *bench) error
}

var groups = []group{
	{"locks", locks},
	{"config", config},
	{"takeover", takeover},
	{"detect", detect},
	{"rollout", rollout},
	{"scale", scale},
	{"dispatch", dispatch},
	{"netconf", netconf},
	{"saturation", saturation},
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	b := &bench{}
	only := flag.String("only", "", "the groups to run, separated by commas (default all)")
	jsonFile := flag.String("json", "", "a file to write the results to")
	flag.StringVar(&b.bin, "bin", "bin", "the folder with muster and the peers that are built from source")
	flag.StringVar(&b.dir, "dir", "bin", "where to make the folder for data; it should be on a real disk")
	flag.IntVar(&b.rounds, "rounds", 3, "measurements of each row for each system")
	flag.DurationVar(&b.duration, "duration", 2*time.Second, "the length of one measurement of a rate")
	flag.DurationVar(&b.saturate, "saturate", 3*time.Minute, "the length of the saturation group")
	flag.StringVar(&b.rowFilter, "rows", "", "measure only the rows whose name contains this")
	flag.StringVar(&b.skip, "skip", "", "the peers to leave out, separated by commas")
	flag.Parse()
	chosen, err := choose(*only)
	if err != nil {
		return err
	}
	if b.rounds < 1 || b.duration <= 0 || flag.NArg() > 0 {
		return errors.New("-rounds and -duration must be positive, and there are no arguments; see -help")
	}
	if b.bin, err = filepath.Abs(b.bin); err != nil {
		return err
	}
	if b.dir, err = filepath.Abs(b.dir); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp(b.dir, "bench-"); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, g := range chosen {
		if ctx.Err() == nil {
			err = errors.Join(err, b.runGroup(ctx, g))
		}
	}
	if *jsonFile != "" {
		err = errors.Join(err, writeJSON(*jsonFile, b.rows))
	}
	if err != nil {
		return fmt.Errorf("%w\nthe logs are in %s", err, b.dir)
	}
	return os.RemoveAll(b.dir)
}

func choose(only string) (chosen []group, err error) {
	if only == "" {
		return groups, nil
	}
	for name := range strings.SplitSeq(only, ",") {
		at := slices.IndexFunc(groups, func(g group) bool { return g.name == strings.TrimSpace(name) })
		if at < 0 {
			var names []string
			for _, g := range groups {
				names = append(names, g.name)
			}
			return nil, fmt.Errorf("there is no group %q; choose from %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, groups[at])
	}
	return chosen, nil
}

func (b *bench) runGroup(ctx context.Context, g group) error {
	ctx, cancel := context.WithTimeout(ctx, groupTimeout+b.saturate+time.Duration(b.rounds)*(30*time.Second+20*b.duration))
	defer cancel()
	fmt.Printf("\n%s\n", g.name)
	first := len(b.rows)
	err := g.run(ctx, b)
	if err = errors.Join(err, printRows(os.Stdout, b.rows[first:])); err != nil {
		return fmt.Errorf("%s: %w", g.name, err)
	}
	return nil
}
