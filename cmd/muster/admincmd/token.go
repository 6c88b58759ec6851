package admincmd

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
)

// Token returns `muster token`.
func Token() *cobra.Command {
	return cli.Group("token", "Issue and revoke tokens for people, programs and new nodes", createToken(), listTokens(), revokeToken())
}

func createToken() *cobra.Command {
	var (
		request    api.CreateTokenRequest
		role, join string
		keyFiles   []string
		ttl        time.Duration
	)
	cmd := &cobra.Command{
		Use:   "create (NAME --role ROLE | --join server|agent)",
		Short: "Issue a token, and print its secret this once",
		Long: `Issue a bearer token with --role, or a token that enrols nodes with --join.
A viewer reads. A dispatcher also routes requests. An operator also takes locks and runs commands
on hosts. An admin does everything.`,
		Example: `  muster token create deploy-bot --role operator --ttl 720h
  muster token create --join agent --uses 50 > join.token`,
		Args: cobra.MaximumNArgs(1),
		PreRunE: func(cmd *cobra.Command, args []string) (err error) {
			request.Name, request.Ttl = append(args, "")[0], durationpb.New(ttl)
			switch {
			case cmd.Flags().Changed("uses") && request.Uses == 0, cmd.Flags().Changed("ttl") && ttl <= 0:
				return cli.Usagef("--uses and --ttl must be above zero")
			case join != "":
				request.Role, err = parseRole("--join", join, "server", "agent")
			case request.Name == "":
				return cli.Usagef("a token needs a name, which says who did what: muster token create NAME --role %s", role)
			default:
				request.Role, err = parseRole("--role", role, "viewer", "dispatcher", "operator", "admin")
			}
			return err
		},
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, _ []string) error {
			for _, file := range keyFiles {
				key, err := os.ReadFile(file)
				if err != nil {
					return cli.Usagef("--ssh-key: %v", err)
				}
				if bytes.Contains(key, []byte("PRIVATE KEY")) {
					return cli.Usagef("%s is a private key, and was not sent; give the public one, whose name ends in .pub", file)
				}
				request.SshKeys = append(request.SshKeys, strings.ToValidUTF8(string(key), "?"))
			}
			token, err := c.CreateToken(ctx, &request)
			if err != nil {
				return err
			}
			return cli.Show(cmd, token, func(w io.Writer) { fmt.Fprintln(w, token.Token) })
		}),
	}
	cmd.Flags().StringVar(&role, "role", "", "viewer, dispatcher, operator or admin")
	cmd.Flags().StringVar(&join, "join", "", "the kind of node that it enrols: server or agent")
	cmd.Flags().DurationVar(&ttl, "ttl", 0, "how long it lasts (default 24h for a join token, else for ever)")
	cmd.Flags().Uint32Var(&request.Uses, "uses", 0, "how many nodes it can enrol (default any number)")
	cmd.Flags().StringArrayVar(&keyFiles, "ssh-key", nil, "`file` with a public key that logs in to NETCONF as this token; repeatable")
	cmd.MarkFlagsOneRequired("role", "join")
	cmd.MarkFlagsMutuallyExclusive("role", "join")
	return cmd
}

func parseRole(flag, value string, choices ...string) (api.Rule_Role, error) {
	name := strings.ToLower(strings.TrimSpace(value))
	if !slices.Contains(choices, name) {
		return 0, cli.Usagef("%s is one of %s, not %q", flag, strings.Join(choices, ", "), value)
	}
	return api.Rule_Role(api.Rule_Role_value[name]), nil
}

func listTokens() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the tokens, without their secrets",
		Args:  cobra.NoArgs,
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, _ []string) error {
			tokens, err := c.Tokens(ctx)
			if err != nil {
				return err
			}
			return cli.List(cmd, tokens, "No tokens.", "NAME ROLE CREATED EXPIRES USES", func(t *api.Token) []string {
				role, uses := t.Role.String(), ""
				if t.Role.IsNode() {
					role = "join " + role
				}
				if t.Uses != nil {
					uses = strconv.Itoa(int(*t.Uses))
				}
				return []string{t.Name, role, cli.Time(t.Created), cli.Time(t.Expires), uses}
			})
		}),
	}
}

func revokeToken() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke NAME",
		Short: "Revoke a token, and end the connections that use it",
		Args:  cobra.ExactArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			token, err := c.RevokeToken(ctx, args[0])
			if err != nil {
				return err
			}
			return cli.Show(cmd, token, func(w io.Writer) { fmt.Fprintf(w, "Revoked %s.\n", token.Name) })
		}),
	}
}
