package main

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"
)

func TestUntrustedTextIsEscapedInAllOutputs(t *testing.T) {
	shell := newShell(t)
	shell.directory = shell.joinPath(`it's a "folder"`) // The directory path is the only text interpolated into SQL.
	shell.requireNoError(os.Mkdir(shell.directory, 0o700))
	// The payload contains a spreadsheet formula, SQL, a terminal escape sequence, a bidi override and an HTTP header.
	const injectionPayload = "=cmd|'/c calc'!A1\"'); drop table manifest; --\x1b]0;title\a\u202e\r\nSet-Cookie: a=b,"
	formatJSONString := func(suffix string) string {
		text, _ := json.Marshal(injectionPayload + suffix)
		return string(text)
	}
	formatCSVCell := func(suffix string) string {
		return `"` + strings.ReplaceAll(strings.ReplaceAll(injectionPayload, "\r", "")+suffix, `"`, `""`) + `"`
	}
	server := shell.startServer("serve")
	file := "../../" + injectionPayload + ".jsonl"
	server.sendRequest(200, "POST /api/v1/imports?name="+url.QueryEscape(file), fmt.Sprintf(
		`{"id":%s,"timestamp":"2026-03-01","customer_id":%s,"model":%s,"feature":%s,"tags":{%s:%s},"input_tokens":1000,"output_tokens":100}`,
		formatJSONString("id"),
		formatJSONString("customer"),
		formatJSONString("model"),
		formatJSONString("feature"),
		formatJSONString("tag"),
		formatJSONString("value"),
	)).assertContains(`"accepted":1`)
	shell.runCommand(
		0,
		"import",
		shell.writeFile("plans.json", `{"plans":[{"name":"@plan'\"\u001b[2J","default":true}]}`),
		shell.writeFile("c.csv", "customer_id,name\nother,"+formatCSVCell("name")+"\n"),
	)
	shell.runCommand(0, "keys", "create", "+key\x1b[2J")
	importOutput := shell.runCommand(
		0,
		"import",
		shell.writeFile("./-file\x1b[2J.csv", csvHeader+"a,2026-03-01,other,"+formatCSVCell("unpriced")+",1,1\n"),
	)

	terminalOutput := importOutput.stdout + importOutput.stderr + shell.runCommand(
		exitFailed,
		"report",
		"customer",
		"--customer",
		injectionPayload,
	).stderr
	for arguments, expectedText := range map[string]string{
		"report usage --by model":   injectionPayload + "model",
		"report usage --by feature": injectionPayload + "feature",
		"report customers":          injectionPayload + "customer",
		"report plans":              "@plan'\"\x1b[2J",
		"report health":             injectionPayload + "model",
		"imports":                   file,
		"keys":                      "+key\x1b[2J",
		"audit":                     "Import 1: " + file,
	} {
		runWithFormat := func(format string) string {
			return shell.runCommand(0, append(strings.Fields(arguments), "--format", format)...).stdout
		}
		terminalOutput += runWithFormat("table")
		expected, _ := json.Marshal(expectedText)
		commandOutput{testShell: shell, stdout: runWithFormat("json")}.assertContains(string(expected))

		rows, err := csv.NewReader(strings.NewReader(runWithFormat("csv"))).ReadAll()
		shell.requireNoError(err)
		cells := slices.Concat(rows...)
		if !slices.ContainsFunc(cells, func(c string) bool {
			return strings.TrimPrefix(c, "'") == strings.ReplaceAll(expectedText, "\r", "")
		}) ||
			slices.ContainsFunc(cells, func(c string) bool { return strings.IndexAny(c, "=+@") == 0 }) {
			t.Errorf("%s: the CSV loses the text or has a formula: %q", arguments, cells)
		}

		workbook, err := excelize.OpenReader(strings.NewReader(runWithFormat("xlsx")))
		shell.requireNoError(err)
		rows, err = workbook.GetRows("Rows")
		shell.requireNoError(err)
		hasExpectedText := false
		for rowIndex, row := range rows {
			for c, text := range row {
				name, _ := excelize.CoordinatesToCellName(c+1, rowIndex+1)
				formula, err := workbook.GetCellFormula("Rows", name)
				shell.requireNoError(err)
				assertEqual(shell, formula, "")
				hasExpectedText = hasExpectedText || strings.Contains(text, expectedText[:4])
			}
		}
		if !hasExpectedText {
			t.Errorf("%s: the workbook loses the text: %q", arguments, rows)
		}
	}
	controlIndex := strings.IndexAny(terminalOutput, "\x1b\a\r\u202e")
	if controlIndex >= 0 || !strings.Contains(terminalOutput, `\x1b]0;title`) {
		t.Errorf("the terminal was sent, at %d of %q, a control character or nothing", controlIndex, terminalOutput)
	}

	// The payload reaches DuckDB only as a bound value, and appears in no response header.
	server.sendRequest(200, "GET /api/v1/reports/request?id="+url.QueryEscape(injectionPayload+"id"), "").
		assertContains(`"uncached_input_tokens":1000`)
	request, err := http.NewRequestWithContext(
		t.Context(),
		http.MethodGet,
		server.url+"/api/v1/reports/customer?format=csv&customer="+url.QueryEscape(injectionPayload+"customer"),
		nil,
	)
	shell.requireNoError(err)
	request.Header.Set("Authorization", "Bearer "+server.apiKey)
	response, err := http.DefaultTransport.RoundTrip(request)
	shell.requireNoError(err)
	defer response.Body.Close()
	assertEqual(
		shell,
		response.Header.Get("Content-Disposition")+response.Header.Get("Set-Cookie"),
		"attachment; filename=customer.csv",
	)
	shell.runCommand(0, "erase", "--yes", injectionPayload+"customer").assertContains("1 record")
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 2)
	for _, name := range shell.listFiles("..") {
		if strings.Contains(name, "calc") {
			t.Errorf("a name became the path %q", name)
		}
	}
}
