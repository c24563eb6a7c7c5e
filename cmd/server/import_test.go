package main

import (
	"database/sql"
	"fmt"
	"os"
	"strings"
	"testing"

	_ "github.com/duckdb/duckdb-go/v2"
)

func (s testShell) openDuckDB() *sql.DB {
	db, err := sql.Open("duckdb", "?autoinstall_known_extensions=false")
	s.requireNoError(err)
	s.Cleanup(func() { db.Close() })
	return db
}

func TestImportDeduplicatesAcrossContainerFormats(t *testing.T) {
	shell := newShell(t)
	_, err := shell.openDuckDB().
		Exec(fmt.Sprintf("copy (from read_csv('%s')) to '%s'", shell.joinPath(shell.writeFile("6.csv", csvHeader+formatCSVRow(6))), shell.joinPath("6.parquet")))
	shell.requireNoError(err)
	shell.writeFile("folder/deeper/5.jsonl", formatJSONRow(5)+formatJSONRow(1))
	shell.writeFile("folder/.hidden/99.jsonl", formatJSONRow(99))
	args := []string{
		shell.writeFile("1.csv", csvHeader+formatCSVRow(1)), "-", shell.writeFile("3.gz", gzipText(formatJSONRow(3))),
		shell.writeFile("4.zip", zipFiles(map[string]string{
			"a/4.json": "[" + formatJSONRow(4) + "]",
		})), "folder", "6.parquet",
	}
	shell.withStdin(formatJSONRow(2)).assertImportCounts(importCounts{Accepted: 6, Duplicates: 1}, args...)
	shell.withStdin(formatJSONRow(2)).
		runCommand(0, append([]string{"import"}, args...)...).
		assertContains("standard input: 0 accepted", "In all: 0 accepted, 7 already stored")
	assertEqual(shell, shell.getUsageReport().Summary, usageTotals{
		Requests:            6,
		UncachedInputTokens: 6000,
		OutputTokens:        600,
		UnpricedRequests:    6,
	})
	shell.withStdin(pricesCSV).assertImportCounts(importCounts{Accepted: 1}, "-")
	assertEqual(shell, shell.getUsageReport().Summary.Cost, mustParseAmount("0.018"))
	shell.runCommand(exitFailed, "report", "usage", "--data", "elsewhere").assertContains("no data in elsewhere")
}

func TestImportFlags(t *testing.T) {
	shell := newShell(t)
	file := shell.writeFile("log.csv", "when;team;in;cached;out;paid\n03/04/2026 00:30;ops;1000;400;50;1.250\n")
	flags := []string{
		file,
		"--map",
		"timestamp=when",
		"--map",
		"input_tokens=in",
		"--map",
		"cache_read_tokens=cached",
		"--map",
		"output_tokens=out",
		"--map",
		"billed_cost=paid",
		"--set",
		"model=m",
		"--set",
		"service_tier=Standard.",
		"--customer-from",
		"team",
		"--time-zone",
		"Europe/Berlin",
		"--decimal",
		"point",
	}
	shell.runCommand(exitFailed, append([]string{"import"}, flags...)...).assertContains("--date-order")
	flags = append(flags, "--date-order", "dmy")
	shell.runCommand(exitFailed, append([]string{"import"}, flags...)...).assertContains("--input-includes-cache")
	shell.assertImportCounts(importCounts{Accepted: 1}, append(flags, "--input-includes-cache=true")...)
	// 00:30 on 3 April in Berlin is 2 April in UTC.
	assertEqual(shell, shell.getUsageReport("--by", "day").Rows[0], usageTotals{
		Key:                 "2026-04-02",
		Requests:            1,
		UncachedInputTokens: 600,
		CacheReadTokens:     400,
		OutputTokens:        50,
		Cost:                mustParseAmount("1.25"),
	})
	assertEqual(shell, shell.getUsageReport("--by", "customer").formatRequestCounts(), "ops=1")
	assertEqual(shell, shell.getUsageReport("--by", "tier").formatRequestCounts(), "standard=1")
	shell.runCommand(0, "time-zone", "Europe/Berlin")
	assertEqual(shell, shell.getUsageReport("--by", "day").formatRequestCounts(), "2026-04-03=1")
	shell.assertImportCounts(
		importCounts{Accepted: 1},
		append(flags, "--input-includes-cache=false", "--data", "other")...)
	assertEqual(shell, shell.getUsageReport("--data", "other").Summary.UncachedInputTokens, 1000)
}

func TestImportReportsColumnMapping(t *testing.T) {
	shell := newShell(t)
	shell.runCommand(0, "time-zone", "America/New_York")
	const csvFormat = "date,%s,model,calls,input_tokens,output_tokens,prompt\n2026-09-01,acme,gpt-5,5,10,1,hello\n"
	for column, expected := range map[string]string{
		"org_id":  "Customer: from column org_id.",
		"user":    "Customer: the user stands in, from column user. Name the customer's column with --map customer_id=COLUMN.",
		"company": "Customer: no column gives one. Name the customer's column with --map customer_id=COLUMN.",
	} {
		shell.runCommand(0, "import", "--dry-run", shell.writeFile("daily.csv", fmt.Sprintf(csvFormat, column))).
			assertContains(expected, "Columns not read: ", "prompt.")
	}
	shell.runCommand(0, "import", "--json", shell.writeFile("daily.csv", fmt.Sprintf(csvFormat, "org_id"))).
		assertContains(`"customer_sources"`, `"unread_columns"`)
	shell.runCommand(0, "report", "usage", "--by", "day", "--format", "csv").assertContains("2026-09-01,5,")
}

func TestImportNormalizesPaddedAndFullWidthValues(t *testing.T) {
	shell := newShell(t)
	shell.assertImportCounts(
		importCounts{Accepted: 4},
		shell.writeFile("p.csv", "model,service_tier,input,output\nm,standard.,2,10\nm,ｆｌｅｘ,1,5\n"),
		shell.writeFile("u.csv", "timestamp,customer_id,model,service_tier,input_tokens,output_tokens\n"+
			"2026-03-04,\x1b[32macme\x1b[0m,m,,1000,100\n2026-03-05,acme\x00\x00,m,Flex.,1000,100\n"),
	)
	assertEqual(shell, shell.getUsageReport("--by", "customer").Rows[0], usageTotals{
		Key:                 "acme",
		Requests:            2,
		UncachedInputTokens: 2000,
		OutputTokens:        200,
		Cost:                mustParseAmount("0.0045"),
	})
}

func TestOverlapOptionResolvesCrossSourceDuplicates(t *testing.T) {
	shell := newShell(t)
	writeLog := func(tool string) string {
		content := "id,timestamp,source,model,input_tokens,output_tokens\n"
		for i := range 50 {
			content += fmt.Sprintf("%s-%016d,2026-03-04T10:%02d:00Z,%[1]s,m,%[4]d,100\n", tool, i, i, 1000+i)
		}
		return shell.writeFile(tool+".csv", content)
	}
	shell.runCommand(0, "import", writeLog("gateway"))
	shell.runCommand(exitFailed, "import", writeLog("tracer")).assertContains("--overlap")
	for i, testCase := range [][2]string{
		{"stored", "gateway=50"},
		{"new", "tracer=50"},
		{"both", "gateway=50 tracer=50"},
	} {
		shell.runCommand(0, "import", "tracer.csv", "--overlap", testCase[0])
		assertEqual(shell, shell.getUsageReport("--by", "source", "--sort", "key").formatRequestCounts(), testCase[1])
		shell.runCommand(0, "undo", fmt.Sprint(i+2))
	}
}

func TestDryRunStoresNothing(t *testing.T) {
	shell := newShell(t)
	shell.assertImportCounts(
		importCounts{Accepted: 2},
		"--dry-run",
		shell.writeFile("u.csv", csvHeader+formatCSVRow(1)+formatCSVRow(2)),
	)
	entries, err := os.ReadDir(shell.directory) // This directory is also TMPDIR.
	shell.requireNoError(err)
	assertEqual(shell, len(entries), 1)
	shell.withStdin(formatJSONRow(1)).runCommand(0, "import", "-")
	shell.assertImportCounts(
		importCounts{Accepted: 2, Duplicates: 1},
		"--dry-run",
		"u.csv",
		shell.writeFile("p.csv", pricesCSV),
	)
	assertEqual(shell, shell.getUsageReport().Summary, usageTotals{
		Requests:            1,
		UncachedInputTokens: 1000,
		OutputTokens:        100,
		UnpricedRequests:    1,
	})
	assertEqual(shell, strings.Count(shell.runCommand(0, "imports", "--format", "csv").stdout, "\n"), 2)
}

func TestTruncatedFileStoresNothing(t *testing.T) {
	shell := newShell(t)
	completeContent := formatJSONRow(2) + formatJSONRow(3) + formatJSONRow(4)
	truncate := func(content string) string { return content[:len(content)-20] }
	actual := shell.runImportJSON(
		exitFailed,
		shell.writeFile("a.jsonl", truncate(completeContent)),
		shell.writeFile("b.gz", truncate(gzipText(completeContent))),
		shell.writeFile("c.zip", truncate(zipFiles(map[string]string{"u.jsonl": completeContent}))),
		shell.writeFile("d.json", "["+formatJSONRow(2)+","+formatJSONRow(3)),
		shell.writeFile("good.jsonl", formatJSONRow(1)),
	)
	for _, file := range actual.Files[:4] {
		if !strings.Contains(fmt.Sprint(file.Problems), "cut off") {
			t.Errorf("%s: %q", file.Name, file.Problems)
		}
	}
	assertEqual(shell, actual.importCounts, importCounts{Accepted: 1})
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 1)
}

func TestRejectedRows(t *testing.T) {
	shell := newShell(t)
	file := shell.writeFile(
		"u.csv",
		csvHeader+formatCSVRow(1)+strings.Replace(formatCSVRow(2), ",100\n", ",-5\n", 1)+formatCSVRow(3),
	)
	actual := shell.runImportJSON(exitRejected, file)
	assertEqual(shell, actual.importCounts, importCounts{Accepted: 2, Rejected: 1})
	rejection := actual.Files[0].Rejections[0]
	if rejection.Line != 3 || rejection.Field != "output_tokens" ||
		!strings.Contains(rejection.Reason, "-5") {
		t.Errorf("rejection = %+v", rejection)
	}
	shell.runCommand(exitRejected, "import", file).assertContains("u.csv, line 3, output_tokens: ")
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 2)
}

var nonUsageFiles = map[string]string{
	"README.md":     "# Usage\n\nTokens by model, one file a day.\n",
	"empty.csv":     "",
	"header.csv":    csvHeader,
	"package.json":  `{"name":"exporter","version":"1.0.0"}`,
	"ci.yml":        "name: test\non: push\n",
	"session.jsonl": `{"type":"summary","summary":"Greeting"}` + "\n" + `{"type":"user","parentUuid":null,"isSidechain":false,"message":{"role":"user","content":"hi"}}` + "\n",
	"raise.yaml":    "name: Raise\nplans:\n  - {name: pro, monthly_fee: 25}\n",
	"move.json":     `{"plans":[{"name":"pro"}],"moves":[{"from":"team","to":"pro"}]}`,
	"scenario.yaml": "plans:\n  - {name: pro, monthly_fee: 25}\n",
}

func TestImportSkipsFilesWithoutUsage(t *testing.T) {
	shell := newShell(t)
	archiveFiles := map[string]string{"usage.jsonl": formatJSONRow(1)}
	for name, content := range nonUsageFiles {
		archiveFiles[name] = content
		shell.writeFile("folder/"+name, content)
	}
	shell.runCommand(exitFailed, "import", "folder").assertContains("no file in it holds usage")
	shell.runCommand(exitFailed, "import", shell.writeFile("none.zip", zipFiles(nonUsageFiles))).
		assertContains("no file in it holds usage")
	shell.writeFile("folder/usage.jsonl", formatJSONRow(1))
	directoryOutput := shell.runCommand(0, "import", "folder")
	archiveOutput := shell.runCommand(0, "import", shell.writeFile("all.zip", zipFiles(archiveFiles)))
	for name := range nonUsageFiles {
		archiveOutput.assertContains(name + ": passed over")
		if name != "README.md" {
			directoryOutput.assertContains(name + ": passed over")
		}
	}
	directoryOutput.assertContains("Passed over folder/README.md")
	assertEqual(shell, strings.Contains(shell.runCommand(0, "imports").stdout, "plans"), false)

	// A file without usage is an error when passed explicitly. Unreadable usage is always an error.
	shell.runCommand(exitFailed, "import", "folder/raise.yaml").assertContains("tokenmargin simulate")
	shell.runCommand(exitFailed, "import", "folder/session.jsonl").assertContains("holds usage")
	shell.assertImportCounts(importCounts{Accepted: 1}, "folder/scenario.yaml", "--kind", "plans")
	shell.writeFile("folder/trace.csv", "TIMESTAMP,ContextTokens,GeneratedTokens\n2026-03-04,10,5\n")
	shell.runCommand(exitFailed, "import", "folder").
		assertContains("--map input_tokens=ContextTokens", "1 file refused")
}

func TestSmallFilesAreBatchedIntoOneImport(t *testing.T) {
	shell := newShell(t)
	files := map[string]string{
		"000-cut.gz": gzipText(formatJSONRow(1000))[:30], "150-empty.csv": "",
		"150-bad-row.jsonl": formatJSONRow(301) + "{\"model\":5,\n" + formatJSONRow(302),
	}
	for i := range 300 {
		files[fmt.Sprintf("%03d.jsonl", i)] = formatJSONRow(i) + formatJSONRow(i+1)
	}
	// Without ids, identical files are deduplicated, but identical rows within one file are not.
	repeatedRows := "timestamp,model,input_tokens,output_tokens\n" + strings.Repeat("2026-03-04,m,1,1\n", 2)
	files["x.csv"] = repeatedRows
	files["y.csv"] = repeatedRows
	for name, content := range files {
		shell.writeFile("folder/"+name, content)
	}
	for _, input := range []string{"folder", shell.writeFile("all.zip", zipFiles(files))} {
		dataFlag := "--data=data-" + input
		actual := shell.runImportJSON(exitFailed, input, dataFlag)
		assertEqual(shell, actual.importCounts, importCounts{Accepted: 301 + 2 + 2, Duplicates: 299 + 2, Rejected: 1})
		assertEqual(shell, len(actual.Files), 5)
		assertEqual(
			shell,
			actual.Files[0].Name+" "+actual.Files[2].Name,
			input+"/000-cut.gz "+input+"/000.jsonl and 300 other files",
		)
		shell.runCommand(0, "undo", "3", dataFlag) // Import 3 is the second CSV file, which duplicates the first.
		shell.runCommand(0, "undo", "2", dataFlag)
		assertEqual(shell, shell.getUsageReport(dataFlag).Summary.Requests, 2)
	}
}

func TestUndo(t *testing.T) {
	shell := newShell(t)
	shell.runCommand(
		0,
		"import",
		shell.writeFile("a.jsonl", formatJSONRow(1)+formatJSONRow(2)),
		shell.writeFile("b.jsonl", formatJSONRow(2)+formatJSONRow(3)),
		shell.writeFile("p.csv", pricesCSV),
	)
	shell.runCommand(exitFailed, "undo", "1").assertContains("import 2 (b.jsonl) overlaps it")
	shell.runCommand(0, "undo", "2").assertContains("b.jsonl")
	assertEqual(shell, shell.getUsageReport().Summary.Cost, mustParseAmount("0.006"))
	shell.runCommand(exitFailed, "undo", "2").assertContains("undone already")
	shell.runCommand(exitFailed, "undo", "9").assertContains("no import 9")
	shell.runCommand(0, "undo", "3")
	assertEqual(shell, shell.getUsageReport().Summary.UnpricedRequests, 2)
	shell.runCommand(0, "undo", "1")
	assertEqual(shell, shell.getUsageReport().Summary, usageTotals{})
}

func TestExport(t *testing.T) {
	shell := newShell(t)
	updatedRow := strings.Replace(formatJSONRow(1), ":100}", ":300}", 1)
	rowWithoutID := `{"timestamp":"2026-04-01T00:00:00Z","model":"m","input_tokens":7,"output_tokens":1,"billed_cost":0}` + "\n"
	shell.assertImportCounts(
		importCounts{Accepted: 4, Replaced: 1},
		shell.writeFile("a.jsonl", formatJSONRow(1)+formatJSONRow(2)),
		shell.writeFile("b.jsonl", updatedRow+rowWithoutID+rowWithoutID),
	)
	shell.runCommand(0, "export", "all.parquet")
	shell.writeFile("march.parquet", shell.runCommand(0, "export", "-", "--to", "2026-03").stdout)
	db := shell.openDuckDB()
	for name, expected := range map[string]usageTotals{
		"all":   {Requests: 4, UncachedInputTokens: 2014, OutputTokens: 402},
		"march": {Requests: 2, UncachedInputTokens: 2000, OutputTokens: 400},
	} {
		var actual usageTotals
		shell.requireNoError(
			db.QueryRow("select sum(requests)::bigint, sum(uncached_input_tokens)::bigint, sum(output_tokens)::bigint from read_parquet(?)",
				shell.joinPath(name+".parquet"),
			).
				Scan(&actual.Requests, &actual.UncachedInputTokens, &actual.OutputTokens),
		)
		assertEqual(shell, actual, expected)
	}
	shell.assertImportCounts(importCounts{Duplicates: 4}, "all.parquet")
	shell.assertImportCounts(importCounts{Accepted: 4}, "all.parquet", "--data", "copy")
	assertEqual(shell, shell.getUsageReport("--data", "copy").Summary, usageTotals{
		Requests:            4,
		UncachedInputTokens: 2014,
		OutputTokens:        402,
		UnpricedRequests:    2,
	})
}
