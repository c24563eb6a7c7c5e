// Command server is tokenmargin: the web server and its command line.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"tokenmargin/analytics/registry"
	"tokenmargin/internal/plaintext"
	"tokenmargin/internal/store"
)

// Exit statuses.
const (
	exitFailed   = 1
	exitUsage    = 2
	exitRejected = 3
)

type commandLine struct {
	Data    string           `help:"The data directory, created on the first write." default:"tokenmargin-data" env:"TOKENMARGIN_DATA" placeholder:"DIR"`
	Version kong.VersionFlag `help:"Print the version."`

	Demo  demoCommand  `cmd:"" group:"Start:" help:"Serve a sample company on this machine, with no sign-in."`
	Serve serveCommand `cmd:"" group:"Start:" help:"Serve the data directory."`

	Import   importCommand   `cmd:"" group:"Data:" help:"Import usage, prices, plans, subscriptions, invoices, bills and more."`
	Sync     syncCommand     `cmd:"" group:"Data:" help:"Fetch from Stripe or a Trino cluster, and import it."`
	Imports  importsCommand  `cmd:"" group:"Data:" help:"List the imports."`
	Undo     undoCommand     `cmd:"" group:"Data:" help:"Take an import or a deletion back."`
	Delete   deleteCommand   `cmd:"" group:"Data:" help:"Delete wrong requests, in a way that undo takes back."`
	Overlap  overlapCommand  `cmd:"" group:"Data:" help:"Say how the matching calls of two live sources count."`
	Export   exportCommand   `cmd:"" group:"Data:" help:"Write the requests as one Parquet file, each once."`
	Currency currencyCommand `cmd:"" group:"Data:" help:"Set the currency that reports are in."`
	TimeZone timeZoneCommand `cmd:"" group:"Data:" help:"Set the time zone whose days and months reports use."`

	Report    reportCommand    `cmd:"" group:"Margins and pricing:" help:"Print a report."`
	Simulate  simulateCommand  `cmd:"" group:"Margins and pricing:" help:"Replay real usage under a scenario."`
	Optimize  optimizeCommand  `cmd:"" group:"Margins and pricing:" help:"Find the pricing that reaches a margin and affects the fewest customers."`
	Adopt     adoptCommand     `cmd:"" group:"Margins and pricing:" help:"Turn a scenario into dated plan versions."`
	Allowance allowanceCommand `cmd:"" group:"Margins and pricing:" help:"Print what a customer may still use, as the application sees it."`
	Alerts    alertsCommand    `cmd:"" group:"Margins and pricing:" help:"List the alerts, and manage their rules and destinations."`

	Months monthsCommand `cmd:"" group:"Month-end:" help:"List the months: which are closed, and what to check before closing."`
	Close  closeCommand  `cmd:"" group:"Month-end:" help:"Freeze a month's figures. Later changes show as a restatement."`
	Reopen reopenCommand `cmd:"" group:"Month-end:" help:"Let a closed month follow the data again."`
	Pack   packCommand   `cmd:"" group:"Month-end:" help:"Write a month's pack: one workbook, or one page to print."`

	Users   usersCommand   `cmd:"" group:"Access:" help:"Manage the people who may sign in."`
	Keys    keysCommand    `cmd:"" group:"Access:" help:"Manage API keys."`
	SignIn  signInCommand  `cmd:"" group:"Access:" help:"Print a link that signs an admin in once."`
	SignOut signOutCommand `cmd:"" group:"Access:" help:"Sign every browser out, and end the unused links."`
	Audit   auditCommand   `cmd:"" group:"Access:" help:"List who did what."`

	Verify  verifyCommand  `cmd:"" group:"Upkeep:" help:"Check every file, and rebuild the derived ones that are wrong."`
	Backup  backupCommand  `cmd:"" group:"Upkeep:" help:"Write everything to one file, also while a server runs."`
	Restore restoreCommand `cmd:"" group:"Upkeep:" help:"Make a new data directory from a backup."`
	Erase   eraseCommand   `cmd:"" group:"Upkeep:" help:"Remove a customer's identifiers for good, and keep the totals."`
}

// commandSession holds the context, data directory and standard streams of a command.
type commandSession struct {
	ctx            context.Context
	dataDirectory  string
	stdin          io.Reader
	stdout, stderr io.Writer
}

// exitStatus is an error that only sets the exit code. The command has already printed its messages.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usageError wraps an error caused by invalid arguments. It results in exitUsage.
type usageError struct{ error }

func main() { os.Exit(runCLI()) }

func runCLI() int {
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	} else if args[0] == "help" {
		args = append(args[1:], "--help")
	}
	cli := commandLine{Report: reportCommand{Plugins: kong.Plugins{buildReportOptionFlags(args)}}}
	parser := kong.Must(
		&cli,
		kong.Name("tokenmargin"),
		kong.Description("Margins of an LLM product, from its usage logs."),
		kong.Help(printHelp),
		kong.Vars{
			"version": formatVersion(),
			"reports": strings.Join(registry.ListNames(), ", "),
		},
	)
	command, err := parser.Parse(args)
	if err != nil {
		hint := "Run tokenmargin --help for the commands."
		parseErr, ok := errors.AsType[*kong.ParseError](err)
		if ok && parseErr.Context != nil && parseErr.Context.Selected() != nil {
			hint = "Run " + parseErr.Context.Selected().FullPath() + " --help to see what it takes."
		}
		fmt.Fprintf(os.Stderr, "tokenmargin: %s\n%s\n", plaintext.EscapeControlCharacters(err.Error()), hint)
		return exitUsage
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// Restore default signal handling, so that a second signal terminates the process immediately.
	context.AfterFunc(ctx, stop)
	configureGC()
	setPrivateUmask()
	err = writeEscaped(os.Stdout, func(stdout io.Writer) error {
		return command.Run(&commandSession{
			ctx:           ctx,
			dataDirectory: cli.Data,
			stdin:         os.Stdin,
			stdout:        stdout,
			stderr:        os.Stderr,
		})
	})
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	} else if err != nil {
		printErrors(os.Stderr, strings.Split(err.Error(), "\n"))
		if store.IsDiskFull(err) {
			printErrors(os.Stderr, []string{
				"the disk is full, or its quota is used up; free some space, then run the command again",
			})
		}
		if _, ok := errors.AsType[usageError](err); ok {
			return exitUsage
		}
		return exitFailed
	}
	return 0
}

// printHelp omits subcommands from the top-level help, so that it fits on one screen.
func printHelp(options kong.HelpOptions, ctx *kong.Context) error {
	options.Compact = true
	options.NoExpandSubcommands = ctx.Selected() == nil
	return kong.DefaultHelpPrinter(options, ctx)
}

// release is set by .ci/release.sh.
var release string

func formatVersion() string {
	moduleVersion := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok {
		moduleVersion = info.Main.Version
	}
	return fmt.Sprintf(
		"tokenmargin %s, %s, %s/%s",
		cmp.Or(release, moduleVersion),
		runtime.Version(),
		runtime.GOOS,
		runtime.GOARCH,
	)
}

// ballast is never accessed, so it uses no resident memory. It reduces GC frequency for a small heap, while the lower
// GC percentage limits the growth of a large heap.
var ballast []byte //nolint:unused // Being held is its use.

func configureGC() {
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, 256<<20)
		debug.SetGCPercent(40)
	}
}

func printErrors(out io.Writer, messages []string) {
	for _, message := range messages {
		fmt.Fprintln(out, "tokenmargin:", plaintext.EscapeControlCharacters(message))
	}
}
