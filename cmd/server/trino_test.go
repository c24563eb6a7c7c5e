package main

import (
	"bufio"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"tokenmargin/ingest/connector/trino"
	"tokenmargin/internal/calendar"
	"tokenmargin/sample-data/generator"
)

// trinoCluster is a real Trino cluster with a schema created for the test.
type trinoCluster struct {
	testShell
	url, schema string
}

func newCluster(t *testing.T) trinoCluster {
	address := os.Getenv("TOKENMARGIN_TEST_TRINO")
	if address == "" {
		t.Skip("this needs a cluster: TOKENMARGIN_TEST_TRINO=$(.ci/trino-cluster.sh start)")
	}
	cluster := trinoCluster{newShell(t), address, fmt.Sprintf("lake.%s_%d", strings.ToLower(t.Name()), os.Getpid())}
	cluster.execQuery("create schema " + cluster.schema)
	return cluster
}

func (c trinoCluster) execQuery(query string) {
	c.Helper()
	serverURL, err := url.Parse(c.url)
	c.requireNoError(err)
	db, err := (&trino.Cluster{Server: serverURL, User: "test"}).OpenConnection()
	c.requireNoError(err)
	defer db.Close()
	_, err = db.ExecContext(c.Context(), query)
	c.requireNoError(err)
}

func (c trinoCluster) runSync(expectedStatus int, table string, flags ...string) commandOutput {
	c.Helper()
	return c.runCommand(expectedStatus, append([]string{
		"sync",
		"trino",
		c.schema + "." + table,
		"--server",
		c.url,
	}, flags...)...)
}

func (s testShell) generateFile(name string, writeContent func(io.Writer) error) string {
	file, err := os.Create(s.joinPath(name))
	s.requireNoError(err)
	defer file.Close()
	bufferedWriter := bufio.NewWriter(file)
	s.requireNoError(writeContent(bufferedWriter))
	s.requireNoError(bufferedWriter.Flush())
	return name
}

func TestTrinoSyncMatchesImportReports(t *testing.T) {
	cluster := newCluster(t)
	localShell := testShell{T: t, directory: t.TempDir()}
	company := generator.New(generator.Config{
		Seed:          3,
		CustomerCount: 2000,
		RequestCount:  1_000_000,
		MonthCount:    3,
		EndMonth:      calendar.NewDay(2026, 3, 1).GetMonth(),
	})
	for _, shell := range []testShell{localShell, cluster.testShell} {
		shell.runCommand(0, "time-zone", "America/Los_Angeles")
		shell.runCommand(
			0,
			"import",
			shell.generateFile("plans.yaml", company.WritePlans),
			shell.generateFile("subscriptions.csv", company.WriteSubscriptions),
			shell.writeFile(
				"prices.csv",
				"model,above_prompt_tokens,input,output,cache_read\ngemini-2.5-pro,,1,8,0.1\ngemini-2.5-pro,40000,2,12,0.2\n",
			),
		)
	}
	cluster.requireNoError(os.Mkdir(cluster.joinPath("requests"), 0o755))
	// Partial records are imported first, and the final records replace them. The Trino table contains both.
	const (
		partialRecordFormat = `{"id":"streamed-%010d","timestamp":"2026-02-01T07:59:59.9996Z","user_id":"kim","model":"gpt-5","uncached_input_tokens":10,"output_tokens":%d}` + "\n"
		edgeCaseRecords     = `{"id":"7","timestamp":"2026-02-02T01:00:00Z","customer_id":"x","model":"deepseek-v4-flash","uncached_input_tokens":900000,"output_tokens":5}
{"id":"7","timestamp":"2026-02-02T07:00:00Z","customer_id":"x","model":"deepseek-v4-flash","uncached_input_tokens":900000,"output_tokens":5}
{"timestamp":"2026-02-02T07:00:00Z","customer_id":"x \"y\" ü","model":"unknown","uncached_input_tokens":1,"output_tokens":1}
{"timestamp":"2026-02-02T07:00:00Z","customer_id":"x \"y\" ü","model":"unknown","uncached_input_tokens":1,"output_tokens":1}
{"timestamp":"2026-02-02T07:00:00Z","customer_id":"x","model":"unknown","uncached_input_tokens":1,"output_tokens":1,"billed_cost":"0.000000000000000007"}
`
	)
	localShell.runCommand(
		0,
		"import",
		localShell.writeFile("early.jsonl", fmt.Sprintf(partialRecordFormat+partialRecordFormat, 1, 1, 2, 1)),
	)
	localShell.runCommand(0, "export", cluster.joinPath("requests/early.parquet"))
	localShell.runCommand(
		0,
		"import",
		localShell.generateFile("usage.jsonl", company.WriteUsage),
		localShell.writeFile(
			"late.jsonl",
			fmt.Sprintf(partialRecordFormat+partialRecordFormat, 1, 500, 2, 1)+edgeCaseRecords,
		),
	)
	localShell.runCommand(0, "export", cluster.joinPath("requests/all.parquet"))
	if requestCount := localShell.getUsageReport().Summary.Requests; requestCount < 900_000 {
		t.Fatalf("there are only %d requests", requestCount)
	}

	documentation, err := os.ReadFile("../../docs/trino.md")
	cluster.requireNoError(err)
	cluster.execQuery(
		strings.NewReplacer("lake.llm", cluster.schema, "s3://bucket", "file://"+cluster.directory).
			Replace(regexp.MustCompile("(?s)```sql(.*?)```").FindStringSubmatch(string(documentation))[1]),
	)
	cluster.execQuery(
		"select count(*), max(id), max(tags), bool_or(task_passed), sum(review_minutes), max(latency_ms) from " + cluster.schema + ".requests",
	)
	assertSameOutput := func(commands ...string) {
		t.Helper()
		for _, command := range commands {
			args := append(strings.Fields(command), "--format", "json")
			actual := cluster.runCommand(0, args...).stdout
			expected := localShell.runCommand(0, args...).stdout
			if actual != expected {
				t.Errorf("%s differs:\n%.1500s\nwant\n%.1500s", command, actual, expected)
			}
		}
	}
	scenario := localShell.joinPath(
		localShell.writeFile(
			"scenario.yaml",
			"plans: [{name: pro, monthly_fee: 35, limit: {meter: cost, at: 20, action: downshift, to: claude-haiku-4-5}}]",
		),
	)
	cluster.runSync(0, "requests")
	assertSameOutput(
		"report usage --by day",
		"report usage --by model",
		"report usage --by tier",
		"report customers",
		"report plans --by month",
		"report cache --by feature",
		"report free-tier",
		"report charges",
		"report bridge",
		"simulate "+scenario,
	)

	cluster.runSync(0, "requests", "--from", "2026-02-10", "--to", "2026-02-12").assertContains("replaced")
	assertSameOutput("report usage --by day")

	for _, shell := range []testShell{localShell, cluster.testShell} {
		shell.runCommand(
			0,
			"import",
			shell.writeFile("band.csv", "model,above_prompt_tokens,input,output\nunused,,1,1\nunused,7777,2,2\n"),
		)
	}
	assertSameOutput("report usage --by day")
	for _, shell := range []testShell{localShell, cluster.testShell} {
		shell.runCommand(
			0,
			"import",
			shell.writeFile(
				"band.csv",
				"model,above_prompt_tokens,input,output\nclaude-opus-4-5-20251101,,1,1\nclaude-opus-4-5-20251101,33333,2,2\n",
			),
		)
	}
	cluster.runCommand(0, "report", "plans").
		assertContains("sync trino " + cluster.schema + ".requests --from 2025-12-31 --to 2026-03-31")
	cluster.runSync(0, "requests", "--from", "2025-12-31", "--to", "2026-03-31")
	assertSameOutput("report plans")
	cluster.runCommand(0, "verify")
}

func TestTrinoMapsColumnsAndReplacesPeriod(t *testing.T) {
	cluster := newCluster(t)
	createView := func(rows ...string) {
		cluster.execQuery(
			fmt.Sprintf(
				`create or replace view %s.calls as select happened, cast(row(org) as row(id varchar)) as account, llm, input_tokens, cached_tokens, completion_tokens
			from (values %s) as t (happened, org, llm, input_tokens, cached_tokens, completion_tokens)`,
				cluster.schema,
				strings.Join(rows, ", "),
			),
		)
	}
	firstRow := "('2026-03-01T23:30:00-02:00', 'acme', 'big', 1000, 400, 10)"
	secondRow := "('2026-03-03 10:00:00', 'None', 'big', 2000, null, 20)"
	createView(firstRow, secondRow)
	cluster.runCommand(
		0,
		"import",
		cluster.writeFile("prices.csv", "model,input,output,cache_read\nbig,1000,2000,100\n"),
	)
	flags := []string{"--map", "timestamp=happened", "--map", "customer_id=account.id", "--map", "model=llm"}
	cluster.runSync(1, "calls").assertContains("no column gives timestamp", "the table's columns are: happened")
	cluster.runSync(1, "calls", flags...).assertContains("--input-includes-cache=true")
	flags = append(flags, "--input-includes-cache=true")
	cluster.runSync(0, "calls", flags...).assertContains("2 requests")
	getUsageCSV := func() string {
		return cluster.runCommand(0, "report", "usage", "--by", "day", "--format", "csv").stdout + cluster.runCommand(
			0,
			"report",
			"usage",
			"--by",
			"customer",
			"--format",
			"csv",
		).stdout
	}
	commandOutput{
		testShell: cluster.testShell,
		stdout:    getUsageCSV(),
	}.assertContains(
		"2026-03-02,1,600,400,0,0,10,0.66,0",
		"2026-03-03,1,2000,0,0,0,20,2.04,0",
		"acme,1,",
		"(unattributed),1,",
	)

	originalCSV := getUsageCSV()
	cluster.runSync(1, "calls", append(flags, "--where", "1 / (input_tokens - 2000) < 1")...).
		assertContains("Division by zero", "nothing was stored")
	cluster.runSync(1, "calls", append(flags, "--where", "false")...).assertContains("no request")
	cluster.runSync(1, "absent").assertContains("does not exist")
	assertEqual(cluster.testShell, getUsageCSV(), originalCSV)

	// Replace the row of 3 March with a smaller row and an invalid row. 2 March is outside the synced period.
	createView(
		"('2026-03-03T11:00:00Z', 'acme', 'big', 100, 0, 0)",
		"('2026-03-03T11:00:00Z', 'acme', 'big', 100, 101, 0)",
	)
	cluster.runSync(3, "calls", append(flags, "--from", "2026-03-03")...).assertContains("left out 1 request")
	commandOutput{
		testShell: cluster.testShell,
		stdout:    getUsageCSV(),
	}.assertContains("2026-03-02,1,600,400,0,0,10,0.66,0", "2026-03-03,1,100,0,0,0,0,0.1,0")

	usageFile := cluster.writeFile(
		"usage.csv",
		"timestamp,model,input_tokens,output_tokens\n2026-03-03T11:00:00Z,big,100,0\n",
	)
	cluster.runCommand(1, "import", usageFile).assertContains("would count twice")
	cluster.runCommand(0, "import", usageFile, "--overlap", "both")
	cluster.runSync(1, "calls", flags...).assertContains("stored already", "--overlap both")
}

func TestTrinoReadsOrganizationsCallCountsAndDates(t *testing.T) {
	cluster := newCluster(t)
	cluster.runCommand(0, "time-zone", "America/Santiago")
	cluster.runCommand(
		0,
		"import",
		cluster.writeFile("prices.csv", "model,above_prompt_tokens,input,output\nbig,,1,0\nbig,200000,2,0\n"),
	)
	// This day has no 00:00 in Santiago. An aggregate record is priced below the prompt-size threshold, so 2M tokens
	// cost $2.
	for _, date := range []string{"date '2026-09-06'", "'2026-09-06'", "20260906"} {
		cluster.execQuery(fmt.Sprintf(`create or replace view %s.daily as select *, array[1] as num_calls from
			(values (%s, 'acme', 'kim', 'big', 500, 1000000, 0), (%[2]s, 'acme', 'lee', 'big', 1, 1000000, 0))
			as t (day, org_id, user_id, model, calls, input_tokens, output_tokens)`, cluster.schema, date))
		cluster.runSync(0, "daily").assertContains("Customer: from column org_id.", "Columns not read: num_calls.")
		cluster.runCommand(0, "report", "usage", "--by", "day", "--format", "csv").
			assertContains("2026-09-06,501,2000000,0,0,0,0,2,0")
		cluster.runCommand(0, "report", "usage", "--by", "customer", "--format", "csv").assertContains("acme,501,")
	}
}

func TestSyncDoesNotLeakClusterCredentials(t *testing.T) {
	shell := newShell(t)
	const password = "s3cret/word"
	var receivedPassword atomic.Value
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, requestPassword, _ := r.BasicAuth()
		receivedPassword.Store(requestPassword)
		http.Error(w, "no such password: "+requestPassword, http.StatusUnauthorized)
	}))
	defer server.Close()
	shell.writeFile("ca.pem", string(pem.EncodeToMemory(&pem.Block{
		Type:  "CERTIFICATE",
		Bytes: server.Certificate().Raw,
	})))
	for address, expected := range map[string]string{
		server.URL: "401", strings.Replace(server.URL, "https", "http", 1): "only over https",
		strings.Replace(server.URL, "//", "//kim:s3cret@", 1): "takes no credentials",
	} {
		cmd := shell.newCommand("sync", "trino", "a.b.c", "--ca-file", "ca.pem", "--server", address)
		cmd.Env = append(cmd.Env, "TRINO_PASSWORD="+password)
		combinedOutput, err := cmd.CombinedOutput()
		(commandOutput{testShell: shell, stdout: string(combinedOutput)}).assertContains(expected)
		if err == nil || strings.Contains(string(combinedOutput), "s3cret") {
			t.Errorf("%s: %v, with the output %s", address, err, combinedOutput)
		}
	}
	assertEqual(shell, fmt.Sprint(receivedPassword.Load()), password)
}
