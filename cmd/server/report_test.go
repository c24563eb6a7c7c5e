package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"

	"tokenmargin/internal/money"
)

// newCompanyShell imports two Pro customers at $20 for January and February, with 25% overhead. Each month, light
// costs $2 and heavy $24. One free customer costs $1 in total.
func newCompanyShell(t *testing.T) testShell {
	shell := newShell(t)
	shell.runCommand(
		0,
		"import",
		shell.writeFile("prices.csv", "model,input,output,cache_read\nm,2,10,0.2\nsmall,1,1,1\n"),
		shell.writeFile(
			"plans.yaml",
			"overhead_percent: 25\nplans:\n  - {name: free, default: true}\n  - {name: pro, monthly_fee: 20}\n",
		),
		shell.writeFile("subscriptions.csv", "customer_id,plan,start\nlight,pro,2026-01-01\nheavy,pro,2026-01-01\n"),
		shell.writeFile(
			"usage.csv",
			`id,timestamp,customer_id,model,feature,uncached_input_tokens,cache_read_tokens,output_tokens
a,2026-01-01,light,m,chat,1000000,0,0
b,2026-01-15,heavy,m,agent,1000000,10000000,2000000
c,2026-02-10,guest,small,chat,1000000,0,0
d,2026-02-15,heavy,m,agent,1000000,10000000,2000000
e,2026-02-28,light,m,chat,1000000,0,0
`,
		),
	)
	return shell
}

type marginSummary struct{ Revenue, Cogs, Margin money.Amount }

type reportResponse[S any] struct{ Summary S }

func TestReports(t *testing.T) {
	shell := newCompanyShell(t)
	for flags, expected := range map[string]string{
		"--by model":   "m=4 small=1",
		"--by feature": "agent=2 chat=3",
		"--by month":   "2026-01=2 2026-02=3",
		"--by day --from 2026-02-10 --to 2026-02-15":     "2026-02-10=1 2026-02-15=1",
		"--by customer --plan free":                      "guest=1",
		"--customer light --from 2026-02":                "m=1",
		"--by customer --sort=-key --offset 1 --limit 1": "heavy=2",
		"--by customer --search IGH":                     "light=2",
	} {
		assertEqual(shell, shell.getUsageReport(strings.Fields(flags)...).formatRequestCounts(), expected)
	}
	runCSVReport := func(args string) commandOutput {
		return shell.runCommand(0, strings.Fields("report --format csv "+args)...)
	}
	runCSVReport("customers").assertContains("customer_id,", "heavy,,pro,2,40,48,60,-20,")
	runCSVReport("customer --customer light").assertContains("2026-02,", ",20,2,2.5,17.5,")
	runCSVReport("plans").assertContains("pro,2,80,52,65,15,0.1875,")
	runCSVReport("plans --by month").assertContains("pro,2026-01,2,40,26,32.5,7.5,")
	runCSVReport("overview").assertContains("2026-02,", ",40,27,33.75,6.25,")
	runCSVReport("cache").assertContains("m,88,36,0,0,52,36,") // 20M reads at $0.20 rather than $2.
	runCSVReport("free-tier").assertContains("2026-02,1,0,")
	runCSVReport("charges").assertContains("m,output,4000000,10,1000000,40,")
	runCSVReport("request --id b").assertContains("m,cache_read,10000000,0.2,1000000,2,")
	runCSVReport("health").assertContains("check,subject,")
	shell.runCommand(0, "report", "plans").assertContains("$80.00", "18.8%")
	shell.runCommand(exitFailed, "report", "plans", "--plan", "gold").assertContains("free, pro")
	shell.runCommand(exitFailed, "report", "usage", "--customer", "nobody").assertContains(`"nobody"`)
	shell.runCommand(exitUsage, "report", "usage", "--sort", "nonsense").assertContains("output_tokens")
}

func TestOutputFile(t *testing.T) {
	shell := newCompanyShell(t)
	shell.runCommand(0, "report", "usage", "-o", "usage.xlsx")
	workbook, err := excelize.OpenFile(shell.joinPath("usage.xlsx"))
	shell.requireNoError(err)
	defer workbook.Close()
	cells, err := workbook.SearchSheet(workbook.GetSheetName(0), "small")
	shell.requireNoError(err)
	assertEqual(shell, len(cells), 1)

	shell.runCommand(exitFailed, "report", "usage", "--plan", "gold", "-o", shell.writeFile("kept.csv", "earlier"))
	assertEqual(shell, shell.readFile("kept.csv"), "earlier")
	shell.requireNoError(os.Symlink("kept.csv", shell.joinPath("link.csv")))
	shell.runCommand(0, "report", "usage", "-o", "link.csv")
	assertEqual(shell, strings.HasPrefix(shell.readFile("kept.csv"), "key,requests,"), true)
	shell.runCommand(exitFailed, "report", "usage", "-o", "data").assertContains("cannot write data")
}

func TestSimulateAndOptimize(t *testing.T) {
	shell := newCompanyShell(t)
	priceIncreaseScenario := "plans:\n  - {name: pro, monthly_fee: 25}\n"
	runSimulation := func(shell testShell, args ...string) marginSummary {
		return decodeJSON[reportResponse[marginSummary]](
			shell.runCommand(0, append([]string{"simulate", "--format", "json"}, args...)...),
		).Summary
	}
	assertEqual(
		shell,
		runSimulation(shell, shell.writeFile("raise.yaml", priceIncreaseScenario)),
		marginSummary{mustParseAmount("100"), mustParseAmount("66.25"), mustParseAmount("33.75")},
	)
	assertEqual(
		shell,
		runSimulation(shell.withStdin(priceIncreaseScenario), "-", "--to", "2026-01"),
		marginSummary{mustParseAmount("50"), mustParseAmount("32.5"), mustParseAmount("17.5")},
	)
	assertEqual(
		shell,
		strings.Contains(
			shell.runCommand(0, "simulate", "raise.yaml", "--affected").assertContains("heavy", "light").stdout,
			"guest",
		),
		false,
	)
	shell.runCommand(exitFailed, "simulate", shell.writeFile("typo.yaml", "name: x\nplan: pro\n")).
		assertContains("typo.yaml: line 2", `"plan"`)

	// Only the customer heavy may be affected, so light still pays $20 a month.
	shell.runCommand(0, "optimize", "--plan", "pro", "--margin", "0.5", "--affected", "0.5", "-o", "best.yaml").
		assertContains("This pricing reaches")
	proMargins := runSimulation(shell, "best.yaml", "--plan", "pro")
	if proMargins.Margin.Less(proMargins.Revenue.MulRatio(1, 2)) {
		t.Errorf("%+v misses the margin under\n%s", proMargins, shell.readFile("best.yaml"))
	}
	assertEqual(shell, runSimulation(shell, "best.yaml", "--customer", "light").Revenue, mustParseAmount("40"))
	shell.runCommand(0, "optimize", "--plan", "pro", "--affected", "0", "--downshift-to", "small", "--format", "json").
		assertContains(`"reached":false`)
	shell.runCommand(exitFailed, "optimize", "--plan", "free").assertContains("no margin rate")
}

func TestSampleFilesImportAndSimulate(t *testing.T) {
	shell := newShell(t)
	sampleDirectory, err := filepath.Abs("../../sample-data")
	shell.requireNoError(err)
	shell.runCommand(0, "import", sampleDirectory).assertContains("scenario.yaml: passed over")
	actual := shell.getUsageReport().Summary
	assertEqual(shell, [2]int64{actual.Requests, actual.UnpricedRequests}, [2]int64{6340 + 12, 0})
	// Birch is on Pro for three months, within its allowance.
	shell.runCommand(0, "simulate", filepath.Join(sampleDirectory, "scenario.yaml"), "--format", "csv").
		assertContains("birch,Birchmere Studio,pro,pro,60,", ",75,")
	shell.runCommand(0, "optimize", "--plan", "pro", "--margin", "0.7", "--affected", "0.3", "--format", "json").
		assertContains(`"reached":true`)
}
