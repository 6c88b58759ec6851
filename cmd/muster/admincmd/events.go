package admincmd

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/apijson"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// Events returns `muster events`.
func Events() *cobra.Command {
	var (
		after uint64
		count int
	)
	topics := slices.Sorted(maps.Keys(api.Event_Topic_value))
	cmd := &cobra.Command{
		Use:   "events [TOPIC [KEY]]",
		Short: "Follow what changes in the cluster",
		Long:  "Print each change as it happens; with -o json, one object a line.\nTopics: " + strings.Join(topics, ", ") + ".",
		Example: `  muster events host
  muster events lock db/backup --after 1200`,
		Args:      cobra.MaximumNArgs(2),
		ValidArgs: topics,
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			args = append(args, "", "")
			topic, known := api.Event_Topic_value[strings.ToLower(args[0])]
			if !known && args[0] != "" {
				return cli.Usagef("unknown topic %q; %s", args[0], yamldoc.Hint(args[0], topics))
			}
			request := &api.WatchRequest{Topic: api.Event_Topic(topic), Key: args[1]}
			if cmd.Flags().Changed("after") {
				request.After = &after
			}
			for event, err := range c.Watch(ctx, request) {
				if err == nil {
					err = printEvent(cmd, event)
				}
				if count--; count == 0 || err != nil {
					return cli.UnlessInterrupted(err)
				}
			}
			return nil
		}),
	}
	cmd.Flags().Uint64Var(&after, "after", 0, "start after this `revision` (default now)")
	cmd.Flags().IntVar(&count, "count", 0, "stop after this many events (default never)")
	return cmd
}

func printEvent(cmd *cobra.Command, event *api.Event) error {
	if cli.WantsJSON(cmd) {
		data, err := apijson.Marshal(event)
		if err == nil {
			_, err = fmt.Println(string(data))
		}
		return err
	}
	line := fmt.Sprintf("%s  %d  %s %s %s", cli.Time(event.Time), event.Revision, event.Topic, event.Key, event.Kind)
	if event.Actor != "" {
		line += " by " + event.Actor
	}
	if event.Detail != "" {
		line += ": " + event.Detail
	}
	_, err := fmt.Println(cli.Text(line))
	return err
}
