package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"

	"tokenmargin/analytics/report"
	"tokenmargin/ingest/connector/trino"
	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/app"
	"tokenmargin/internal/plaintext"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/api"
)

type syncTrinoCommand struct {
	Table  string `arg:"" help:"The table of requests, as CATALOG.SCHEMA.TABLE."`
	Server string `required:"" env:"TRINO_SERVER" help:"The coordinator, as https://HOST:PORT. A password is read from TRINO_PASSWORD, or a token from TRINO_ACCESS_TOKEN." placeholder:"URL"`
	User   string `env:"TRINO_USER" default:"tokenmargin" help:"Who runs the query."`
	CAFile string `name:"ca-file" help:"The certificates to trust, if not the system's." placeholder:"FILE"`

	From               string   `help:"The first month or day to replace. The default is all time."`
	To                 string   `help:"The last, inclusive."`
	Map                []string `help:"Read a field from a column, or from a dotted path into one." placeholder:"FIELD=COLUMN" sep:"none"`
	Set                []string `help:"Give a field to the rows that lack it." placeholder:"FIELD=VALUE" sep:"none"`
	InputIncludesCache *bool    `help:"Whether input_tokens already holds the cache counts: --input-includes-cache=true or =false."`
	Where              string   `help:"A further condition in Trino's SQL, such as one on a partition column." placeholder:"SQL"`
	Overlap            string   `help:"Where rows of one id contradict each other: stored keeps the earliest, new the latest, and both all. both also stores the sums beside single requests, or another table's sums, of the same days." enum:"stored,new,both," default:""`
}

// buildCluster validates the connection flags. Its errors never include Server, which may contain a password.
func (cmd *syncTrinoCommand) buildCluster() (*trino.Cluster, error) {
	cluster := &trino.Cluster{
		User:     cmd.User,
		Password: os.Getenv("TRINO_PASSWORD"),
		Token:    os.Getenv("TRINO_ACCESS_TOKEN"),
		CAFile:   cmd.CAFile,
	}
	var err error
	switch cluster.Server, err = url.Parse(cmd.Server); {
	case err != nil || cluster.Server.Host == "" || cluster.Server.Scheme != "http" && cluster.Server.Scheme != "https":
		return nil, errors.New("--server must be an address such as https://trino.example.com:8443")
	case cluster.Server.User != nil || cluster.Server.RawQuery != "":
		return nil, errors.New(
			"--server takes no credentials or parameters, which other users could see; use --user, and TRINO_PASSWORD or TRINO_ACCESS_TOKEN",
		)
	case cluster.Server.Scheme == "http" && cmp.Or(cluster.Password, cluster.Token) != "":
		return nil, errors.New(
			"a password or token is sent only over https; change --server, or unset TRINO_PASSWORD and TRINO_ACCESS_TOKEN",
		)
	case strings.Count(cmd.Table, ".") != 2:
		return nil, fmt.Errorf("%q does not name a table in full; give CATALOG.SCHEMA.TABLE", cmd.Table)
	}
	return cluster, nil
}

func (cmd *syncTrinoCommand) Run(session *commandSession) error {
	period := periodFlags{From: cmd.From, To: cmd.To}
	query := url.Values{"map": cmd.Map, "set": cmd.Set}
	if cmd.InputIncludesCache != nil {
		query.Set("input_includes_cache", strconv.FormatBool(*cmd.InputIncludesCache))
	}
	cluster, err := cmd.buildCluster()
	options, optionsErr := app.ParseImportOptions(query)
	if err := errors.Join(err, optionsErr, period.Validate()); err != nil {
		return usageError{error: err}
	}
	var rollupConfig api.RollupConfig
	if err := session.withClient(mayCreate, func(client *apiclient.Client) error {
		return client.DecodeResponse(
			&rollupConfig,
			http.MethodGet,
			"/api/v1/sums/terms",
			period.buildPeriodQuery(),
			nil,
		)
	}); err != nil {
		return err
	}
	boundariesJSON, err := json.Marshal(rollupConfig.Boundaries)
	if err != nil {
		return err
	}
	table := strings.ToLower(strings.ReplaceAll(cmd.Table, `"`, "")) // Trino identifiers are case-insensitive.
	syncRequest := &trino.SyncRequest{
		ColumnByField:      options.ColumnByField,
		DefaultByField:     options.DefaultByField,
		InputIncludesCache: options.InputIncludesCache,
		Table:              table,
		Where:              cmd.Where,
		Window:             rollupConfig.Window,
		Boundaries:         rollupConfig.Boundaries,
		Overlap:            trino.OverlapPolicy(cmd.Overlap),
	}
	query = period.buildPeriodQuery()
	query.Set("table", table)
	query.Set("cuts", string(boundariesJSON))
	if syncRequest.Overlap == trino.OverlapBoth { // The other values only select among the table's rows.
		query.Set("overlap", cmd.Overlap)
	}
	var fetchResult trino.FetchResult
	err = session.fetchAndImport(table, "/api/v1/sums", query, func(out io.Writer) (err error) {
		fetchResult, err = cluster.FetchAggregates(session.ctx, syncRequest, out)
		if err != nil {
			return err
		} else if fetchResult.AggregateCount == 0 {
			// An incorrect period or condition must not delete the stored aggregates.
			return usererror.Newf(
				"%s has no request with a model in this period (%s without); check --from, --to, --where and --map",
				table,
				report.FormatCount(fetchResult.RejectedCount),
			)
		}
		fmt.Fprintf(
			session.stdout,
			"Trino rolled %s up into %s.\n",
			report.FormatPlural(fetchResult.RequestCount, "request"),
			report.FormatPlural(fetchResult.AggregateCount, "sum"),
		)
		for _, description := range app.DescribeColumns(fetchResult.Columns) {
			fmt.Fprintln(session.stdout, " ", plaintext.EscapeControlCharacters(description))
		}
		if fetchResult.Resolution != "" {
			fmt.Fprintln(session.stdout, " ", fetchResult.Resolution)
		}
		return nil
	})
	if err == nil && fetchResult.RejectedCount > 0 {
		printErrors(
			session.stderr,
			[]string{fmt.Sprintf("%s: left out %s with no model, or with a count or cost below 0; "+
				"if input_tokens is less than the cache counts beside it, give --input-includes-cache=false", table, report.FormatPlural(fetchResult.RejectedCount, "request"))},
		)
		return exitStatus(exitRejected)
	}
	return err
}
