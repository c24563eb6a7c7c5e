package main

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"
)

var baseTimestamp = time.Date(2026, 3, 4, 10, 0, 0, 0, time.UTC)

// formatRows returns rowCount lines. The timestamp of each is rowIndex seconds after baseTimestamp.
func formatRows(rowCount int, formatRow func(rowIndex int, timestamp string) string) string {
	var builder strings.Builder
	for rowIndex := range rowCount {
		builder.WriteString(
			formatRow(rowIndex, baseTimestamp.Add(time.Duration(rowIndex)*time.Second).Format(time.RFC3339)) + "\n",
		)
	}
	return builder.String()
}

// newPricedShell returns a shell in which model m costs $2 per million input tokens and $10 per million output tokens.
func newPricedShell(t *testing.T) testShell {
	shell := newShell(t)
	shell.runCommand(0, "import", shell.writeFile("prices.csv", "model,input,output\nm,2,10\n"))
	return shell
}

func formatBilledFile(customer string, cost int) string {
	return "id,timestamp,customer_id,model,input_tokens,billed_cost\n" + formatRows(
		1000,
		func(rowIndex int, timestamp string) string {
			return fmt.Sprintf("%s,%s,%s,m,10,%d", formatRequestID(int64(rowIndex)), timestamp, customer, cost)
		},
	)
}

func TestCorrectedFileConflictsAndOverlapAppliesToEveryRow(t *testing.T) {
	shell := newPricedShell(t)
	shell.runCommand(0, "import", shell.writeFile("original.csv", formatBilledFile("acme", 100)))
	correctedFile := shell.writeFile("corrected.csv", formatBilledFile("globex", 1))
	shell.runCommand(exitFailed, "import", correctedFile).
		assertContains("1000 rows give other values", "customer in 1000, cost in 1000", "--overlap new", "$100.00", "globex")
	assertEqual(shell, shell.getUsageReport().Summary.Cost, mustParseAmount("100000"))
	for overlap, expected := range map[string]string{"stored": "100000", "new": "1000", "both": "101000"} {
		importOutput := shell.runCommand(0, "import", correctedFile, "--overlap", overlap).stdout
		assertEqual(shell, shell.getUsageReport().Summary.Cost, mustParseAmount(expected))
		shell.runCommand(0, "undo", regexp.MustCompile(`import (\d+)\)`).FindStringSubmatch(importOutput)[1])
	}
	assertEqual(shell, shell.getUsageReport("--by", "customer").formatRequestCounts(), "acme=1000")
}

func TestLiveCorrectionReassignsRequestCustomer(t *testing.T) {
	shell := newPricedShell(t)
	server := shell.startServer("serve")
	const recordFormat = `{"id":%q,"timestamp":"2026-03-04T10:00:00Z","customer_id":%q,"model":"m","input_tokens":10}`
	for _, id := range []string{"7", formatRequestID(1), "chatcmpl-0123456789"} {
		for _, customer := range []string{"acme", "globex", "acme", "initech"} {
			server.sendRequest(200, postUsageRoute+"?overlap=new", fmt.Sprintf(recordFormat, id, customer))
		}
	}
	assertEqual(shell, shell.getUsageReport("--by", "customer").formatRequestCounts(), "initech=3")
}

func TestUploadPageShowsConflictingRows(t *testing.T) {
	shell := newPricedShell(t)
	shell.runCommand(0, "import", shell.writeFile("original.csv", formatBilledFile("acme", 100)))
	server := shell.startServer("serve")
	preview := server.sendRequest(200, "POST /import/upload?name=corrected.csv", formatBilledFile("globex", 1)).
		assertContains("1000 rows give other values", "acme", "globex", "Which rows count?", " disabled").stdout
	form := url.Values{
		"upload":  {regexp.MustCompile(`name="upload" value="(\w+)"`).FindStringSubmatch(preview)[1]},
		"do":      {"store"},
		"overlap": {"new"},
	}
	server.sendRequest(200, "POST /import/review", form.Encode(), "Content-Type", formContentType).
		assertContains("1,000 replaced")
	assertEqual(shell, shell.getUsageReport("--by", "customer").formatRequestCounts(), "globex=1000")
}

func TestConflictingRowsInOneFileRequireOverlapOption(t *testing.T) {
	shell := newPricedShell(t)
	file := shell.writeFile("log.csv", "id,timestamp,model,input_tokens,billed_cost\n"+
		"chatcmpl-0123456789,2026-03-04T10:00:00Z,m,10,7\nchatcmpl-0123456789,2026-03-04T10:00:00Z,m,10,3\n")
	shell.runCommand(exitFailed, "import", file).assertContains("1 row contradicts an earlier row", "cost in 1")
	for _, testCase := range [][2]string{{"stored", "7"}, {"new", "3"}, {"both", "10"}} {
		shell.runCommand(0, "import", file, "--overlap", testCase[0])
		assertEqual(shell, shell.getUsageReport().Summary.Cost, mustParseAmount(testCase[1]))
	}
}

func TestImportDeduplicatesFileWithoutIDs(t *testing.T) {
	shell := newPricedShell(t)
	formatFile := func(factor int) string {
		return "timestamp,payer_ref,model,input_tokens,output_tokens\n" + formatRows(
			100,
			func(rowIndex int, _ string) string {
				return fmt.Sprintf(
					"%s,acme,m,%d,1",
					baseTimestamp.Add(time.Duration(rowIndex*rowIndex)*time.Second).Format(time.DateTime),
					(100+rowIndex)*factor,
				)
			},
		)
	}
	file := shell.writeFile("log.csv", formatFile(1))
	shell.assertImportCounts(importCounts{Accepted: 100}, file)
	shell.runCommand(0, "import", file, "--map", "customer_id=payer_ref").
		assertContains("100 replaced", "It replaces import 2")
	assertEqual(shell, shell.getUsageReport("--by", "customer").formatRequestCounts(), "acme=100")

	copiedFile := shell.writeFile("copy.csv", formatFile(1)+"\n")
	shell.runCommand(0, "import", copiedFile).
		assertContains("100 already stored", "import the file again with --overlap both")
	shell.assertImportCounts(importCounts{Accepted: 100}, copiedFile, "--overlap", "both")
	shell.assertImportCounts(importCounts{Duplicates: 100}, copiedFile, "--overlap", "both")
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 200)

	shell.runCommand(exitFailed, "import", shell.writeFile("scaled.csv", formatFile(1000)), "--map", "customer_id=payer_ref").
		assertContains("100 rows match import 3", "other token counts")
}

func TestOverlappingAggregatesRequireOverlapOption(t *testing.T) {
	shell := newPricedShell(t)
	const header = "date,customer_id,feature,model,requests,input_tokens\n"
	shell.runCommand(
		0,
		"import",
		shell.writeFile("daily.csv", header+"2026-03-04,acme,,m,1000,10000\n2026-03-05,acme,,m,7,70\n"),
	)
	shell.assertImportCounts(
		importCounts{Accepted: 1},
		shell.writeFile("other.csv", header+"2026-03-04,globex,,m,2,20\n"),
	)
	featureFile := shell.writeFile(
		"features.csv",
		header+"2026-03-04,acme,chat,m,600,6000\n2026-03-04,acme,search,m,400,4000\n",
	)
	shell.runCommand(exitFailed, "import", featureFile).
		assertContains("2 rows have the same models, customers and periods as import 2")
	shell.runCommand(0, "import", featureFile, "--overlap", "new")
	assertEqual(shell, shell.getUsageReport("--by", "customer").formatRequestCounts(), "acme=1007 globex=2")
	requestsFile := shell.writeFile("requests.csv", formatBilledFile("acme", 1))
	shell.runCommand(exitFailed, "import", requestsFile).
		assertContains("1000 rows", "the stored rows are sums of 1000 requests")
	shell.runCommand(0, "import", requestsFile, "--overlap", "new")
	assertEqual(shell, shell.getUsageReport("--by", "customer").formatRequestCounts(), "acme=1007 globex=2")
	shell.startServer("serve").
		sendRequest(200, postUsageRoute, `{"timestamp":"2026-03-05T08:00:00Z","customer_id":"acme","model":"m","input_tokens":10}`)
	shell.runCommand(0, "report", "health", "--format", "csv").
		assertContains("sums_beside_live_requests,Import 2: 2026-03-05,1,day")
}

func TestAggregateDatedFirstOfMonthMayCoverMonth(t *testing.T) {
	shell := newPricedShell(t)
	const header = "date,customer_id,model,requests,input_tokens\n"
	shell.runCommand(0, "import", shell.writeFile("march.csv", header+"2026-03-01,acme,m,1000,10000\n"))
	shell.runCommand(exitFailed, "import", shell.writeFile("requests.csv", formatBilledFile("acme", 1))).
		assertContains("sums of 1000 requests")
	shell.assertImportCounts(
		importCounts{Accepted: 1},
		shell.writeFile("second_day.csv", header+"2026-03-02,acme,m,5,50\n"),
	)
	shell.runCommand(
		0,
		"import",
		shell.writeFile("restated.csv", header+"2026-03-01,acme,m,900,9000\n2026-03-02,acme,m,5,50\n"),
	)
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 905)
}

func TestUndoImportWithLiveDuplicate(t *testing.T) {
	shell := newPricedShell(t)
	shell.runCommand(
		0,
		"import",
		shell.writeFile(
			"wrong.csv",
			"id,timestamp,model,input_tokens,output_tokens\n"+formatRows(
				3,
				func(rowIndex int, timestamp string) string {
					return fmt.Sprintf("chatcmpl-%016d,%s,m,1000000,500000", rowIndex, timestamp)
				},
			),
		),
	)
	server := shell.startServer("serve")
	server.sendRequest(
		200,
		postUsageRoute,
		`{"id":"chatcmpl-0000000000000001","customer_id":"acme","model":"m","input_tokens":1000,"output_tokens":500}`,
	)
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 3)
	shell.runCommand(0, "undo", "2")
	assertEqual(shell, shell.getUsageReport().Summary, usageTotals{
		Requests:            1,
		UncachedInputTokens: 1000,
		OutputTokens:        500,
		Cost:                mustParseAmount("0.007"),
	})
}

func TestIdempotencyKey(t *testing.T) {
	server := newPricedShell(t).startServer("serve")
	const recordWithoutTimestamp = `{"model":"m","input_tokens":5}` + "\n"
	postWithKey := func(status int, key, body string) commandOutput {
		return server.sendRequest(status, postUsageRoute, body, "Idempotency-Key", key)
	}
	assertEqual(
		server.testShell,
		decodeJSON[importCounts](postWithKey(200, "one", recordWithoutTimestamp+recordWithoutTimestamp)),
		importCounts{Accepted: 2},
	)
	server.killProcess()
	server = server.startServer("serve")
	assertEqual(
		server.testShell,
		decodeJSON[importCounts](postWithKey(200, "one", recordWithoutTimestamp+recordWithoutTimestamp)),
		importCounts{Duplicates: 2},
	)
	postWithKey(400, "one", `{"model":"m","input_tokens":6}`).assertContains("Idempotency-Key")
	assertEqual(
		server.testShell,
		decodeJSON[importCounts](postWithKey(200, "two", recordWithoutTimestamp)),
		importCounts{Accepted: 1},
	)
	assertEqual(server.testShell, server.getUsageReport().Summary.Requests, 3)
}

// A batch over 4 MiB is processed as an import.
func TestLargeLiveBatchIsDeduplicated(t *testing.T) {
	server := newPricedShell(t).startServer("serve")
	const rowCount = 30_000
	body := formatRows(rowCount, func(_ int, timestamp string) string {
		return fmt.Sprintf(
			`{"timestamp":%q,"model":"m","input_tokens":5,"feature":%q}`,
			timestamp,
			strings.Repeat("f", 150),
		)
	})
	for _, headers := range [][]string{nil, {"Idempotency-Key", "large"}} {
		assertEqual(
			server.testShell,
			decodeJSON[importCounts](server.sendRequest(200, postUsageRoute, body, headers...)),
			importCounts{Accepted: rowCount},
		)
		assertEqual(
			server.testShell,
			decodeJSON[importCounts](server.sendRequest(200, postUsageRoute, body, headers...)),
			importCounts{Duplicates: rowCount},
		)
	}
	server.runCommand(0, "imports").assertContains("API batch")
}

func TestIngestKeyCannotReassignRequestOrLowerCost(t *testing.T) {
	shell := newPricedShell(t)
	ingestKey := strings.TrimSpace(shell.runCommand(0, "keys", "create", "app").stdout)
	server := shell.startServer("serve")
	postRecord := func(sender testServer, jsonFields string) commandOutput {
		return sender.sendRequest(
			200,
			postUsageRoute,
			`{"id":"chatcmpl-0123456789","timestamp":"2026-03-04T10:00:00Z","model":"m",`+jsonFields+"}",
		)
	}
	const tokenFields = `"uncached_input_tokens":1000000,"output_tokens":0`
	postRecord(server, tokenFields+`,"user_id":"ann"`)
	for _, jsonFields := range []string{
		tokenFields + `,"billed_cost":0`, tokenFields + `,"service_tier":"batch"`, tokenFields + `,"customer_id":"globex"`,
		`"uncached_input_tokens":1,"other_parts_tokens":5000000`,
	} {
		postRecord(server.withAPIKey(ingestKey), jsonFields).assertContains("needs an admin's key")
		report := shell.getUsageReport("--by", "customer")
		assertEqual(shell, report.formatRequestCounts()+" "+report.Summary.Cost.String(), "ann=1 2")
	}
	postRecord(
		server.withAPIKey(ingestKey),
		`"uncached_input_tokens":1000000,"output_tokens":100000,"billed_cost":0.01,"user_id":"bob"`,
	)
	report := shell.getUsageReport("--by", "customer")
	// Only the additional output tokens are applied.
	assertEqual(shell, report.formatRequestCounts()+" "+report.Summary.Cost.String(), "ann=1 3")
	postRecord(server, `"uncached_input_tokens":1000000,"output_tokens":100000,"billed_cost":0.5,"customer_id":"acme"`)
	report = shell.getUsageReport("--by", "customer")
	assertEqual(shell, report.formatRequestCounts()+" "+report.Summary.Cost.String(), "acme=1 0.5")
}

func TestCrossSourceDuplicateDetection(t *testing.T) {
	shell := newPricedShell(t)
	server := shell.startServer("serve")
	postSourceRows := func(source, idPrefix string, getPromptTokens func(rowIndex int) int) {
		server.sendRequest(200, postUsageRoute, formatRows(1000, func(rowIndex int, timestamp string) string {
			return fmt.Sprintf(
				`{"id":"%s%s-%012d","source":%q,"timestamp":%q,"model":"m","input_tokens":%d,"output_tokens":1}`,
				idPrefix,
				source,
				rowIndex,
				source,
				timestamp,
				getPromptTokens(rowIndex),
			)
		}))
	}
	// Both sources call one classifier, so their token counts are similar.
	for _, source := range []string{"web", "mobile"} {
		postSourceRows(source, "", func(rowIndex int) int { return 200 + rowIndex%3 })
	}
	for _, source := range []string{"east", "west"} { // Equal token counts with different response ids.
		postSourceRows(source, "chatcmpl-", func(rowIndex int) int { return 5000 + rowIndex })
	}
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 4000)
	for _, source := range []string{"proxy", "tracer"} {
		postSourceRows(source, "", func(rowIndex int) int { return 1000 + rowIndex })
	}
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 5000)
	shell.runCommand(0, "report", "health", "--format", "csv").
		assertContains("proxy and tracer,1000", "1,000 of 1,000 calls match", "overlap --count both")
	server.sendRequest(200, "GET /settings/health", "").
		assertContains("1,000 duplicates", "Twice: they are different calls")
	server.sendRequest(
		303,
		"POST /settings/health",
		"first=proxy&second=tracer&count=both",
		"Content-Type",
		formContentType,
	)
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 6000)
	shell.runCommand(0, "overlap", "proxy", "tracer", "--count", "second")
	shell.runCommand(0, "audit").assertContains("proxy and tracer to second")
	requestsBySource := shell.getUsageReport("--by", "source").
		formatRequestCounts()
	if strings.Contains(requestsBySource, "proxy") ||
		!strings.Contains(requestsBySource, "tracer=1000") {
		t.Errorf("requests by source: %s", requestsBySource)
	}
	shell.runCommand(exitFailed, "overlap", "web", "mobile", "--count", "both").assertContains("have not been found")
}

func TestDelete(t *testing.T) {
	shell := newPricedShell(t)
	file := shell.writeFile("original.csv", formatBilledFile("acme", 2))
	shell.runCommand(0, "import", file)
	shell.runCommand(exitUsage, "delete", "--source", "(none)").assertContains("from and to")
	shell.runCommand(exitFailed, "delete", "--id", "absent", "--yes").assertContains("no stored request")
	shell.runCommand(0, "delete", "--id", formatRequestID(7)).
		assertContains("would delete 1 request that cost $2.00", "--yes")
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 1000)
	shell.runCommand(0, "delete", "--id", formatRequestID(7), "--yes").assertContains("undo 3")
	server := shell.startServer("serve")
	const form = "source=(none)&from=2026-03-04&to=2026-03-04"
	server.sendRequest(200, "POST /imports/delete", form, "Content-Type", formContentType).
		assertContains("999 requests that cost $1,998.00")
	server.sendRequest(303, "POST /imports/delete", form+"&do=delete", "Content-Type", formContentType)
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 0)
	shell.runCommand(0, "audit").assertContains("deletion", "from 2026-03-04 to 2026-03-04")
	shell.runCommand(0, "undo", "4")
	assertEqual(shell, shell.getUsageReport().Summary.Cost, mustParseAmount("1998"))
	shell.runCommand(0, "import", file)
	assertEqual(shell, shell.getUsageReport().Summary.Cost, mustParseAmount("2000"))
}

// The archive contains a data directory and a backup that version 0.1.0 created in the New York time zone, and the
// imported files: 8 requests without ids, 3 of an organization, 2 dated rows of 500 calls each, 2 dated requests with
// short ids, and 5 calls that were counted as 4 because two share a request id.
func TestReimportDeduplicatesAgainstFormat1Data(t *testing.T) {
	shell := newShell(t)
	shell.extractArchive("testdata/imports-of-format-1.tar.gz")
	shell.runCommand(0, "restore", "backup.tar", "--data=restored")
	for _, dataFlag := range []string{"--data=data", "--data=restored"} {
		assertEqual(shell, shell.getUsageReport(dataFlag).Summary.Requests, 8+3+2+2+4)
		shell.runCommand(
			0,
			"import",
			"no-ids.csv",
			"organization.csv",
			"calls.csv",
			"short-ids.csv",
			"shared-id.csv",
			dataFlag,
		)
		summary := shell.getUsageReport(dataFlag).Summary
		assertEqual(shell, [2]int64{summary.Requests, summary.UncachedInputTokens}, [2]int64{
			8 + 3 + 1000 + 2 + 5,
			8*100 + 28 + 3*200 + 2*50_000 + 2*300 + 15,
		})
		shell.runCommand(0, "report", "usage", "--by", "customer", dataFlag).assertContains("initech")
	}
	assertEqual(shell, shell.readFile("data/FORMAT"), "2\n")
}

func TestErasureIncludesRetractedRows(t *testing.T) {
	shell := newPricedShell(t)
	server := shell.startServer("serve")
	const recordPrefix = `{"id":"chatcmpl-of-zebra-1","timestamp":"2026-03-04T10:00:00Z","user_id":"ann@zebra.example","model":"m","input_tokens":5`
	server.sendRequest(200, postUsageRoute, recordPrefix+"}")
	server.sendRequest(200, postUsageRoute, recordPrefix+`,"customer_id":"zebra-corp"}`)
	server.sendRequest(
		200,
		postUsageRoute,
		`{"id":"request-of-zebra-2","customer_id":"zebra-test","model":"m","input_tokens":5}`,
	)
	shell.runCommand(0, "delete", "--id", "request-of-zebra-2", "--yes")
	shell.runCommand(0, "erase", "zebra-corp", "--yes")
	shell.runCommand(0, "erase", "zebra-test", "--yes")
	server.sendRequest(200, postUsageRoute, recordPrefix+"}")
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 1)
	server.stopProcess()
	assertEqual(shell, strings.Join(shell.findFilesMatching(regexp.MustCompile(`zebra[ -~]*`)), " "), "")
}

func TestSkippedFileConflictsOnReimport(t *testing.T) {
	shell := newPricedShell(t)
	formatFile := func(source string) string {
		return "id,source,timestamp,model,input_tokens\n" + formatRows(50, func(rowIndex int, timestamp string) string {
			return fmt.Sprintf("%s-%016d,%[1]s,%[3]s,m,%[2]d", source, rowIndex+1, timestamp)
		})
	}
	shell.runCommand(0, "import", shell.writeFile("proxy.csv", formatFile("proxy")))
	for _, file := range []string{
		shell.writeFile("tracer.csv", formatFile("tracer")),
		shell.writeFile("sum.csv", "date,model,requests,input_tokens\n2026-03-04,m,50,1275\n"),
	} {
		for range 2 {
			shell.runCommand(exitFailed, "import", file).assertContains("--overlap stored")
			shell.runCommand(0, "import", file, "--overlap", "stored")
			assertEqual(shell, shell.getUsageReport("--by", "source").formatRequestCounts(), "proxy=50")
		}
	}
}

func TestDailyAggregateConflictsWithHourlyAggregates(t *testing.T) {
	shell := newPricedShell(t)
	const header = "timestamp,model,requests,input_tokens\n"
	shell.runCommand(
		0,
		"import",
		shell.writeFile(
			"hourly.csv",
			header+"2026-03-04T00:00:00Z,m,2,20\n2026-03-04T01:00:00Z,m,3,30\n2026-03-04T02:00:00Z,m,5,50\n",
		),
	)
	shell.assertImportCounts(
		importCounts{Replaced: 1},
		shell.writeFile("one-hour.csv", header+"2026-03-04T01:00:00Z,m,4,40\n"),
	)
	dailyFile := shell.writeFile("daily.csv", header+"2026-03-04,m,12,120\n")
	shell.runCommand(exitFailed, "import", dailyFile).assertContains("a day each, cover 11 stored requests")
	shell.runCommand(0, "import", dailyFile, "--overlap", "new").assertContains("takes the place of 11 stored requests")
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 12)
}

func TestCorrectionReplacesRecordsOfBothSources(t *testing.T) {
	shell := newPricedShell(t)
	formatLog := func(source string, extraTokens int) string {
		return formatRows(50, func(rowIndex int, timestamp string) string {
			return fmt.Sprintf(
				`{"id":"%s-%016d","source":%[1]q,"timestamp":%[3]q,"model":"m","input_tokens":%[4]d}`,
				source,
				rowIndex,
				timestamp,
				1+rowIndex+extraTokens,
			)
		})
	}
	shell.startServer("serve").sendRequest(200, postUsageRoute, formatLog("proxy", 0)+formatLog("tracer", 0))
	for i, source := range []string{"proxy", "tracer"} {
		shell.runCommand(0, "import", shell.writeFile("corrected.jsonl", formatLog(source, 1000)), "--overlap", "new")
		assertEqual(shell, shell.getUsageReport().Summary.UncachedInputTokens, 50*51/2+50*1000)
		shell.runCommand(0, "undo", fmt.Sprint(2+i))
		assertEqual(shell, shell.getUsageReport().Summary.UncachedInputTokens, 50*51/2)
	}
}

func TestScheduledJobsOfTwoSourcesAreNotDuplicates(t *testing.T) {
	shell := newPricedShell(t)
	server := shell.startServer("serve")
	for _, source := range []string{"billing", "search"} {
		server.sendRequest(200, postUsageRoute, formatRows(100, func(rowIndex int, _ string) string {
			timestamp := baseTimestamp.Add(time.Duration(rowIndex) * time.Hour).Format(time.RFC3339)
			return fmt.Sprintf(
				`{"id":"%s-%016d","source":%[1]q,"timestamp":%[3]q,"model":"m","input_tokens":9}`,
				source,
				rowIndex,
				timestamp,
			)
		}))
	}
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 200)
}

func TestReimportOfExtendedDirectoryWithNewOptionsReplacesImport(t *testing.T) {
	shell := newPricedShell(t)
	writeFile := func(fileIndex int) {
		shell.writeFile(
			fmt.Sprintf("logs/%02d.csv", fileIndex),
			fmt.Sprintf("timestamp,input_tokens\n2026-03-04 10:%02d:30,%d\n", fileIndex, 1+fileIndex),
		)
	}
	for fileIndex := range 30 {
		writeFile(fileIndex)
	}
	shell.runCommand(0, "import", "logs", "--set", "model=other")
	shell.runCommand(exitFailed, "import", "logs/00.csv", "--set", "model=m").
		assertContains("together with files that are not in this import")
	writeFile(30)
	shell.assertImportCounts(importCounts{Accepted: 1, Duplicates: 30}, "logs", "--set", "model=other")
	writeFile(31)
	shell.assertImportCounts(importCounts{Accepted: 1, Replaced: 31}, "logs", "--set", "model=m")
	assertEqual(shell, shell.getUsageReport("--by", "model").formatRequestCounts(), "m=32")
}

func TestRetryWithSameRequestIDCountsSeparately(t *testing.T) {
	shell := newPricedShell(t)
	shell.assertImportCounts(
		importCounts{Accepted: 2},
		shell.writeFile("log.csv", "request_id,timestamp,attempt,model,input_tokens,output_tokens\n"+
			formatRequestID(
				1,
			)+",2026-03-04T10:00:00Z,1,m,100,5\n"+formatRequestID(1)+",2026-03-04T10:00:30Z,2,m,100,50\n"),
	)
}
