package main

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
)

func (s testServer) fetchReports(names ...string) (combinedOutput string) {
	s.Helper()
	for _, name := range names {
		combinedOutput += s.sendRequest(200, "GET /api/v1/reports/"+name, "").stdout
	}
	return combinedOutput
}

func (s testShell) listFiles(directory string) (paths []string) {
	s.requireNoError(filepath.WalkDir(s.joinPath(directory), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, strings.TrimPrefix(path, s.directory))
		}
		return err
	}))
	return paths
}

func TestBackupOfRunningServerRestores(t *testing.T) {
	shell := newCompanyShell(t)
	server := shell.startServer("serve")
	server.sendRequest(200, postUsageRoute, formatJSONRow(1)+formatJSONRow(2))
	server.sendRequest(200, postUsageRoute, strings.Replace(formatJSONRow(1), ":100}", ":150}", 1))
	key := shell.runCommand(0, "keys", "create", "board", "--role", "viewer").stdout
	reportNames := []string{
		"overview",
		"usage?by=day",
		"customers",
		"customer?customer=heavy",
		"plans",
		"cache",
		"free-tier",
		"charges",
		"request?id=b",
		"health",
	}
	originalReports := server.fetchReports(reportNames...)
	shell.runCommand(0, "backup", "all.tar")
	server.sendRequest(200, postUsageRoute, formatJSONRow(3))
	shell.runCommand(exitFailed, "restore", "all.tar").assertContains("not empty")

	archiveContent := shell.readFile("all.tar")
	shell.withStdin(archiveContent[:len(archiveContent)/2]).
		runCommand(exitFailed, "restore", "-", "--data", "copy").
		assertContains("cut off")
	shell.runCommand(0, "restore", "all.tar", "--data", "copy")
	restoredServer := shell.startServer("serve", "--data", "copy")
	assertEqual(shell, restoredServer.withAPIKey(key).fetchReports(reportNames...), originalReports)
	assertEqual(
		shell,
		decodeJSON[importCounts](restoredServer.sendRequest(200, postUsageRoute, formatJSONRow(2)+formatJSONRow(3))),
		importCounts{Accepted: 1, Duplicates: 1},
	)
}

func TestVerifyReportsCorruptFiles(t *testing.T) {
	shell := newCompanyShell(t)
	shell.getUsageReport()
	shell.runCommand(0, "verify").assertContains("5 requests in 2 Parquet files")
	indexFile := shell.listFiles("data/index")[0]
	shell.writeFile(indexFile, "garbage")
	shell.runCommand(0, "verify").assertContains("Rebuilt", "No damage")

	usageFiles := shell.listFiles("data/usage")
	corruptedContent := []byte(shell.readFile(usageFiles[0]))
	corruptedContent[len(corruptedContent)/2] ^= 1
	shell.writeFile(usageFiles[0], string(corruptedContent))
	shell.requireNoError(os.Remove(shell.joinPath(usageFiles[1])))
	assertEqual(shell, shell.runCommand(exitFailed, "verify").assertContains(usageFiles...).stdout, "")
	shell.runCommand(exitFailed, "backup", "all.tar").assertContains(usageFiles[0])
	if _, err := os.Stat(shell.joinPath("all.tar")); err == nil {
		t.Error("a failed backup left a file")
	}
}

// findFilesMatching lists the data files that match pattern in their raw bytes or, for Parquet, in their decoded rows.
func (s testShell) findFilesMatching(pattern *regexp.Regexp) (matches []string) {
	for _, name := range s.listFiles("data") {
		content := s.readFile(name)
		if strings.HasPrefix(content, "PAR1") {
			reader := parquet.NewReader(strings.NewReader(content))
			rows := make([]parquet.Row, reader.NumRows())
			rowCount, _ := reader.ReadRows(rows)
			assertEqual(s, rowCount, len(rows))
			content += fmt.Sprint(rows)
		}
		if match := pattern.FindString(content); match != "" {
			matches = append(matches, name+": "+match)
		}
	}
	return matches
}

func TestErasurePreservesTotalsAndRemovesIdentifiers(t *testing.T) {
	shell := newCompanyShell(t)
	// Every identifier contains "zebra". Each request costs $2, and the customer pays $20 a month.
	usageFile := shell.writeFile(
		"zebra-corp.csv",
		`id,timestamp,customer_id,user_id,team_id,api_key_id,conversation_id,tags,model,input_tokens,output_tokens
request-of-zebra-1,2026-01-02,zebra-corp,ann@zebra.example,,,zebra-chat,"{""contact"":""zebra-boss""}",m,1000000,0
request-of-zebra-2,2026-01-03,zebra-alias,,,,,,m,1000000,0
request-of-zebra-3,2026-02-03,,zebra-user,,,,,m,1000000,0
request-of-zebra-4,2026-02-04,,,zebra-team,,,,m,1000000,0
request-of-zebra-5,2026-02-05,,,,zebra-key,,,m,1000000,0
request-of-another,2026-02-05,light,,,,,,m,1000000,0
`,
	)
	shell.runCommand(
		0,
		"import",
		usageFile,
		shell.writeFile("s.csv", "customer_id,plan,start\nzebra-corp,pro,2026-01-01\n"),
		shell.writeFile(
			"c.csv",
			"customer_id,name,alias,user_id,team_id,api_key_id\nzebra-corp,Zebra Holdings,zebra-alias,zebra-user,zebra-team,zebra-key\nlight,Light Ltd,,,,\n",
		),
		shell.writeFile("s2.csv", "customer_id,plan,start\nlight,pro,2026-01-01\n"),
	)
	server := shell.startServer("serve")
	server.sendRequest(
		200,
		postUsageRoute,
		`{"id":"request-of-zebra-5","timestamp":"2026-02-05","api_key_id":"zebra-key","feature":"chat","model":"m","input_tokens":1000000,"output_tokens":0}`,
	)
	postForm := func(status int, route string, fields url.Values) {
		server.sendRequest(status, route, fields.Encode(), "Content-Type", formContentType)
	}
	postForm(303, "POST /lab/edit", url.Values{
		"do":                      {"save"},
		"doc.name":                {"Drop Zebra Holdings"},
		"doc.moves.0.from":        {"pro"},
		"doc.moves.0.to":          {"free"},
		"doc.moves.0.customers[]": {"zebra-corp"},
	})
	preview := server.sendRequest(
		200,
		"POST /import/upload?name=more.csv",
		"timestamp,model,input_tokens,output_tokens\n2026-02-06,m,1000000,0\n",
	).stdout
	postForm(200, "POST /import/review", url.Values{
		"upload":          {regexp.MustCompile(`name="upload" value="(\w+)"`).FindStringSubmatch(preview)[1]},
		"do":              {"store"},
		"remember":        {"on"},
		"set.customer_id": {"zebra-corp"},
	})
	totalsReportNames := []string{"plans", "plans?by=month", "usage?by=day", "cache", "free-tier", "charges"}
	originalReports := server.fetchReports(totalsReportNames...)
	identifierPattern := regexp.MustCompile(`(?i)zebra[ -~]*`)
	matches := strings.Join(shell.findFilesMatching(identifierPattern), " ")
	if !strings.Contains(matches, ".parquet") || !strings.Contains(matches, ".duckdb") {
		t.Fatalf("the search does not find what is there: %s", matches)
	}

	shell.runCommand(exitFailed, "erase", "nobody", "--yes").assertContains("no customer")
	pseudonym := regexp.MustCompile(`erased-\w+`).
		FindString(shell.runCommand(0, "erase", "zebra-corp", "--yes").assertContains("6 records").stdout)
	assertEqual(shell, server.fetchReports(totalsReportNames...), originalReports)
	server.sendRequest(200, "GET /api/v1/reports/customers?format=csv", "").
		assertContains(pseudonym+",,pro,6,40,12,15,25,", "light,Light Ltd,")
	server.sendRequest(200, "GET /lab/scenario.yaml?saved=Scenario+1+about+"+pseudonym, "").
		assertContains("customers", pseudonym)
	shell.runCommand(0, "backup", "data/all.tar")
	assertEqual(shell, fmt.Sprint(shell.findFilesMatching(identifierPattern)), "[]")

	// Reimporting the same log adds no records and does not restore the identifiers.
	assertEqual(
		shell,
		decodeJSON[importCounts](server.sendRequest(200, "POST /api/v1/imports", shell.readFile(usageFile))),
		importCounts{Duplicates: 6},
	)
	server.stopProcess()
	assertEqual(
		shell,
		fmt.Sprint(shell.findFilesMatching(identifierPattern), identifierPattern.FindString(server.logBuffer.String())),
		"[]",
	)
	assertEqual(shell, shell.startServer("serve").fetchReports(totalsReportNames...), originalReports)
	shell.runCommand(0, "verify")
	shell.runCommand(0, "erase", "light", "--yes")
}

func TestErasureReportsRemainingReferences(t *testing.T) {
	shell := newCompanyShell(t)
	shell.runCommand(
		0,
		"import",
		shell.writeFile(
			"deal.yaml",
			"plans:\n  - {name: heavy-deal, monthly_fee: 99}\n  - {name: heavyweight, monthly_fee: 9}\n",
		),
	)
	assertEqual(
		shell,
		strings.Count(
			shell.runCommand(0, "erase", "heavy", "--yes").assertContains(`the plan "heavy-deal"`).stdout,
			"Not erased",
		),
		1,
	)
}
