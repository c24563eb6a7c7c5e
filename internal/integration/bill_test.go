package integration

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/app"
	"tokenmargin/internal/calendar"
	"tokenmargin/sample-data/generator"
)

const (
	genericBillHeader  = "date,provider,model,amount\n"
	consoleCostsHeader = "usage_date_utc,model,workspace,usage_type,token_type,cost_usd,cost_type\n"
	consoleUsageHeader = "usage_date_utc,model_version,workspace,usage_type,usage_input_tokens_no_cache,usage_output_tokens,web_search_count\n"
	openAICostsHeader  = "start_time,end_time,amount_value,amount_currency,line_item,project_id\n"
	// The list prices of Haiku 4.5 are $1 per million input tokens, $5 per million output tokens and $10 per 1,000
	// searches.
	haikuModelID = "claude-haiku-4-5-20251001"
)

// mustImportBill imports text as a provider bill and fails the test on any error. optionsQuery holds import options as
// a URL query.
func (f *workspaceFixture) mustImportBill(text, optionsQuery string) app.ImportResult {
	f.t.Helper()
	importResult := f.importBill(text, optionsQuery)
	f.requireNoError(importResult.Problems.ToError())
	return importResult
}

func (f *workspaceFixture) importBill(text, optionsQuery string) app.ImportResult {
	f.t.Helper()
	values, err := url.ParseQuery("kind=bill&" + optionsQuery)
	f.requireNoError(err)
	importOptions, err := app.ParseImportOptions(values)
	f.requireNoError(err)
	results, err := f.Importer.ImportFiles(f.t.Context(), "bill", strings.NewReader(text), importOptions)
	f.requireNoError(err)
	return results[0]
}

// formatMarchDayRange returns the start_time and end_time columns of an OpenAI export row for a day in March 2026.
func formatMarchDayRange(day int) string {
	start := time.Date(2026, time.March, day, 0, 0, 0, 0, time.UTC).Unix()
	return fmt.Sprintf("%d,%d", start, start+86400)
}

func formatProviderField(provider string) string { return fmt.Sprintf(`"provider":%q`, provider) }

func TestReconciliationSplitsDifferenceIntoTrafficAndRates(t *testing.T) {
	fixture := newFixture(t, "", "",
		formatRequest("2026-03-01", "a", haikuModelID, 2_000_000, 1_000_000, `"web_searches":100`), // 2 + 5 + 1
		formatRequest("2026-03-02", "a", haikuModelID, 1_000_000, 0),
		formatRequest("2026-03-03", "a", haikuModelID, 4_000_000, 0),
		formatRequest("2026-03-04", "a", haikuModelID, 9_000_000, 0))
	fixture.mustImportBill(
		consoleUsageHeader+"2026-03-01,"+haikuModelID+",Default,standard,3000000,1000000,150\n2026-03-03,"+haikuModelID+",Default,batch,4000000,0,0\n",
		"",
	)
	countsOnlyReport := fixture.runReport("reconciliation")
	countsOnlyReport.getSummary().
		assertFields("logged_cost=13 billed_cost=null difference=null billed_input_tokens=7000000 logged_input_tokens=7000000")
	countsOnlyReport.assertNotice("counts_only", true)

	fixture.importFile(
		"costs.csv",
		consoleCostsHeader+"2026-03-01,Claude Haiku 4.5,Default,message,input_no_cache,3.30,token\n"+
			"2026-03-01,Claude Haiku 4.5,Default,message,output,5.50,token\n2026-03-01,--,Default,--,--,1.50,web_search\n"+
			"2026-03-01,--,Default,--,--,0.25,code_execution\n2026-03-03,Claude Haiku 4.5,Default,batch,input_no_cache,2,token\n",
	)
	fixture.reopenWorkspace()
	dailyReport := fixture.runReport("reconciliation?by=day")
	// The logs lack 1,000,000 tokens and 50 searches, and the $8 of tokens are billed 10% above the list price.
	dailyReport.findRow("key", "2026-03-01").
		assertFields("logged_cost=8 billed_cost=10.55 missing_traffic=1.5 rate_difference=0.8 unexplained=0.25")
	dailyReport.findRow("key", "2026-03-02").
		assertFields("logged_cost=1 billed_cost=0 missing_traffic=-1 rate_difference=0")
	dailyReport.findRow("key", "2026-03-03").
		assertFields("logged_cost=4 billed_cost=2 missing_traffic=0 rate_difference=-2")
	dailyReport.getSummary().assertFields("logged_cost=13 billed_cost=12.55 difference=-0.45 difference_in_cogs=-0.45")
	dailyReport.assertNotice("not_covered", true)
	modelReport := fixture.runReport("reconciliation?by=model")
	modelReport.findRow("key", "claude-haiku-4-5").assertFields("logged_cost=12 billed_cost=10.8")
	modelReport.findRow("key", "(web search)").assertFields("logged_cost=1 billed_cost=1.5 missing_traffic=0.5")
}

func TestReconciliationJoinsAPIReportsAndExcludesPriorityTier(t *testing.T) {
	fixture := newFixture(
		t,
		"",
		"",
		formatRequest("2026-03-01", "a", haikuModelID, 40_000_000, 0),
		formatRequest("2026-03-01", "a", haikuModelID, 7_000_000, 0, `"service_tier":"priority"`),
		formatRequest("2026-03-01", "a", "gpt-4o-2024-08-06", 1_000_000, 0),
		formatRequest("2026-03-01", "a", "anthropic/claude-haiku-4.5", 5_000_000, 0, formatProviderField("openrouter")),
		formatRequest("2026-03-01", "a", "gpt-4o", 1_000_000, 0, formatProviderField("azure")),
		formatRequest("2026-03-01", "a", "us.anthropic."+haikuModelID+"-v1:0", 1_000_000, 0),
	)
	anthropicPageFormat := `{"data":[{"starting_at":"2026-03-01T00:00:00Z","ending_at":"2026-03-02T00:00:00Z","results":[%s]}],"has_more":false}`
	openAIPageFormat := `{"object":"page","data":[{"object":"bucket","start_time":1772323200,"end_time":1772409600,"results":[%s]}]}`
	fixture.importFile("a.json", fmt.Sprintf(anthropicPageFormat, `{"amount":"4127.5","currency":"USD","model":null}`))
	fixture.mustImportBill(
		fmt.Sprintf(
			anthropicPageFormat,
			`{"uncached_input_tokens":41000000,"output_tokens":0,"model":"`+haikuModelID+`","service_tier":"standard"},`+
				`{"uncached_input_tokens":7000000,"output_tokens":0,"model":"`+haikuModelID+`","service_tier":"priority"}`,
		),
		"",
	)
	fixture.importFile(
		"o.json",
		fmt.Sprintf(
			openAIPageFormat,
			`{"amount":{"value":3.75,"currency":"usd"},"line_item":"gpt-4o-2024-08-06, input"}`,
		),
	)
	// The list price of gpt-4o is $2.50 per million input tokens and $1.25 per million cached tokens.
	fixture.mustImportBill(
		fmt.Sprintf(
			openAIPageFormat,
			`{"input_tokens":2000000,"input_cached_tokens":1000000,"output_tokens":0,"num_model_requests":9,"model":"gpt-4o-2024-08-06"}`,
		),
		"",
	)
	result := fixture.runReport("reconciliation?by=provider")
	result.findRow("key", "anthropic").
		assertFields("logged_cost=40 billed_cost=41.275 missing_traffic=1 rate_difference=0.275 unexplained=0")
	result.findRow("key", "openai").
		assertFields("logged_cost=2.5 billed_cost=3.75 missing_traffic=1.25 rate_difference=0")
	result.assertNotice("priority_tier", true)
	fixture.runReport("reconciliation?provider=OpenAI").getSummary().assertFields("billed_cost=3.75")
}

func TestBillImportReplacesSameProjectAndSumsProjects(t *testing.T) {
	fixture := newFixture(t, "", "", formatZeroCostRequests("2026-03-01", "2026-03-31"))
	assertBilledCost := func(expected string) {
		t.Helper()
		fixture.runReport("reconciliation").getSummary().assertFields("billed_cost=" + expected)
	}
	firstExport := openAICostsHeader + formatMarchDayRange(
		1,
	) + `,10,usd,"gpt-4o, input",a` + "\n" + formatMarchDayRange(2) + `,3,usd,"gpt-4o, input",a` + "\n"
	fixture.mustImportBill(firstExport, "")
	importResult := fixture.mustImportBill(firstExport, "")
	if importResult.Duplicates != 2 ||
		importResult.Accepted+importResult.Replaced != 0 {
		t.Errorf("the same file again: %+v", importResult.ImportCounts)
	}
	assertBilledCost("13")
	// The empty row has no project_id and must not overwrite project a's cost for that day.
	if importResult := fixture.mustImportBill(
		openAICostsHeader+formatMarchDayRange(1)+",,,,\n"+formatMarchDayRange(2)+",100,usd,,b\n",
		"",
	); importResult.Accepted != 1 ||
		importResult.Skipped != 1 {
		t.Errorf("another project: %+v", importResult.ImportCounts)
	}
	assertBilledCost("113")
	// Neither "tax" in a model name nor the time_zone option changes how a vendor export's row is stored.
	fixture.mustImportBill(
		openAICostsHeader+formatMarchDayRange(
			2,
		)+`,1,usd,"ft:gpt-4o:acme:tax-helper:1, input",a`+"\n"+formatMarchDayRange(2)+`,4,usd,"gpt-4o, input",a`+"\n",
		"time_zone=America/New_York",
	)
	assertBilledCost("115")
	providerTotalImport := fixture.mustImportBill(genericBillHeader+"2026-03-02,OpenAI,,200\n", "")
	assertBilledCost("210")
	_, err := fixture.History.UndoImport(t.Context(), providerTotalImport.ID)
	fixture.requireNoError(err)
	assertBilledCost("115")
	fixture.mustImportBill(firstExport, "set=account=second")
	assertBilledCost("128")
}

func TestBillImportCountsOnlyUsageCharges(t *testing.T) {
	fixture := newFixture(t, "", "", formatRequestWithCost("2026-03-01", "a", 9, formatProviderField("bedrock")))
	importResult := fixture.mustImportBill(
		"date,provider,amount,type\n2026-03-01,groq,7,usage\n2026-03-01,groq,1.40,VAT\n2026-03-01,groq,500,Credit top-up\n",
		"",
	)
	if importResult.Accepted != 1 || importResult.Skipped != 2 {
		t.Errorf("tax and a top-up: %+v", importResult.ImportCounts)
	}
	header := "BilledCost,EffectiveCost,BillingCurrency,ChargePeriodStart,ChargePeriodEnd,ChargeCategory,ProviderName,ServiceName,ServiceCategory\n"
	dayColumns := ",USD,2026-03-01T00:00:00Z,2026-03-02T00:00:00Z,"
	computeRows := "900,900" + dayColumns + "Usage,AWS,Amazon Elastic Compute Cloud,Compute\n50,50" + dayColumns + "Usage,AWS,Amazon SageMaker,AI and Machine Learning\n"
	fixture.importFile(
		"focus.csv",
		header+computeRows+"10,10"+dayColumns+"Usage,Anthropic,Claude 3 Haiku (Amazon Bedrock Edition),AI and Machine Learning\n"+
			"0,2"+dayColumns+"Usage,AWS,Amazon Bedrock,AI and Machine Learning\n3,3"+dayColumns+"Tax,AWS,Amazon Bedrock,AI and Machine Learning\n",
	)
	actual := fixture.runReport("reconciliation?by=provider")
	actual.findRow("key", "groq").assertFields("billed_cost=7")
	actual.findRow("key", "aws").assertFields("billed_cost=12 logged_cost=9 unexplained=3 billed_input_tokens=null")
	actual.assertNotice("unmatched_bill", true)
	for text, expected := range map[string]string{
		header + computeRows:                                                           "--kind costs",
		"date,amount\n2026-03-01,5\n":                                                  "--set provider",
		genericBillHeader + "2026-03-01,groq,,\n":                                      "line 2: amount is empty",
		genericBillHeader + "soon,groq,,1\n":                                           "line 2: date",
		"date,end,provider,amount\n2026-03-09,2026-03-01,groq,1\n":                     "line 2: end",
		"date,provider,amount,input_tokens,cache_read_tokens\n2026-03-01,groq,1,9,2\n": "--input-includes-cache",
	} {
		if errorText := fmt.Sprint(fixture.importBill(text, "").Problems); !strings.Contains(errorText, expected) {
			t.Errorf("%q: actual %s, expected %s", text, errorText, expected)
		}
	}
}

func TestReconciliationUsesBillTimeZone(t *testing.T) {
	// 03:00 UTC on 1 April is still 31 March in New York.
	fixture := newFixture(
		t,
		"",
		"",
		formatRequestWithCost("2026-03-31", "a", 1, formatProviderField("acme")),
		formatRequestWithCost("2026-04-01T03:00:00Z", "a", 10, formatProviderField("acme")),
	)
	fixture.requireNoError(fixture.ConfigEditor.SetTimeZone(t.Context(), "", "America/New_York"))
	fixture.mustImportBill(
		genericBillHeader+"2026-03-30,acme,,7\n2026-03-31,acme,,1\n2026-04-01,acme,,12\n2026-04-02,acme,,100\n",
		"",
	)
	result := fixture.runReport("reconciliation?by=day")
	result.findRow("key", "2026-03-31").assertFields("logged_cost=1")
	result.findRow("key", "2026-04-01").assertFields("logged_cost=10 difference_in_cogs=2")
	result.getSummary().assertFields("difference=109 difference_in_cogs=2")
	result.assertNotice("outside_usage", true)
	fixture.runReport("reconciliation?to=2026-03").getSummary().assertFields("billed_cost=20 difference_in_cogs=2")
	fixture.mustImportBill(genericBillHeader+"2026-03-31,acme,,14\n2026-04-01,acme,,0\n", "time_zone=America/New_York")
	fixture.runReport("reconciliation?by=day").
		findRow("key", "2026-03-31").
		assertFields("logged_cost=11 difference_in_cogs=3")
}

func TestUnreconciledCostEntersCOGSWithoutOverhead(t *testing.T) {
	fixture := newFixture(
		t,
		"overhead_percent: 20\nplans: [{name: pro, default: true, monthly_fee: 200}]",
		"",
		formatZeroCostRequests("2026-03-01", "2026-03-31"),
		formatRequestWithCost("2026-03-10", "a", 50, formatProviderField("acme")),
	)
	fixture.importFile("bill.csv", genericBillHeader+"2026-03-10,acme,,80\n2026-03-11,acme,,5\n2026-04-20,acme,,1000\n")
	fixture.runReport("plans").findRow("plan", "(unreconciled)").assertFields("cogs=35")
	fixture.runReport("plans").getSummary().assertFields("cogs=95")
	fixture.sendUsage(
		formatRequestWithCost("2026-03-10", "a", 30, formatProviderField("acme"), `"id":"the-late-request-0001"`),
	)
	fixture.runReport("plans").findRow("plan", "(unreconciled)").assertFields("cogs=5")
	fixture.runReport("plans").getSummary().assertFields("cogs=101")
}

func TestReconciliationHandlesMonthlyBillAndIncompleteDay(t *testing.T) {
	// The usage records have no provider, so they are matched to the only provider that has a bill.
	fixture := newFixture(
		t,
		"",
		"",
		formatRequestWithCost("2026-03-01", "a", 40),
		formatRequestWithCost("2026-03-31", "a", 50),
		formatRequestWithCost("2026-04-01", "a", 8),
	)
	fixture.Now = func() time.Time { return time.Date(2026, time.April, 1, 9, 0, 0, 0, time.UTC) }
	fixture.importFile("bill.csv", "date,provider,amount\n2026-03-15,acme,100\n")
	fixture.runReport("reconciliation").assertNotice("month_on_one_day", true)
	fixture.importFile("bill.csv", "date,provider,amount\n2026-03,acme,100\n2026-04-01,acme,3\n")
	result := fixture.runReport("reconciliation")
	result.findRow("key", "2026-03").assertFields("logged_cost=90 billed_cost=100 difference_in_cogs=10")
	result.findRow("key", "2026-04").assertFields("difference=-5 difference_in_cogs=0")
	result.assertNotice("unfinished_day", true)
	result.assertNotice("month_on_one_day", false)
}

func TestBilledCostIsUnknownWithoutExchangeRate(t *testing.T) {
	fixture := newFixture(t, "", "", formatRequestWithCost("2026-03-01", "a", 10, formatProviderField("mistral")))
	fixture.importFile("bill.csv", "date,provider,amount,currency\n2026-03-01,mistral,10,EUR\n")
	result := fixture.runReport("reconciliation")
	result.getSummary().assertFields("billed_cost=null difference=null difference_in_cogs=null")
	text := result.findElement("notices", "code", "missing_rate").
		getPath("text").
		getText()
	if !strings.Contains(text, "EUR to USD on or before 2026-03-01") {
		t.Errorf("the notice does not name the rate: %s", text)
	}
	fixture.importFile("rates.csv", "date,from,to,rate\n2026-03-01,EUR,USD,1.25\n")
	fixture.runReport("reconciliation").getSummary().assertFields("billed_cost=12.5 difference_in_cogs=2.5")
	fixture.requireNoError(fixture.ConfigEditor.SetCurrency(t.Context(), "", "EUR"))
	fixture.runReport("reconciliation").getSummary().assertFields("billed_cost=10 logged_cost=8")
}

func TestUnpricedRequestsReconcileAsRateDifference(t *testing.T) {
	fixture := newFixture(t, "", "", formatRequest("2026-03-01", "a", "claude-unheard-of", 1000, 10))
	fixture.mustImportBill(
		"date,provider,model,amount,input_tokens,output_tokens\n2026-03-01,anthropic,claude-unheard-of,4,1000,10\n2026-03-01,anthropic,claude-never-logged,3,5,5\n",
		"",
	)
	result := fixture.runReport("reconciliation")
	result.getSummary().assertFields("logged_cost=0 rate_difference=4 missing_traffic=3 unpriced_requests=1")
	result.assertNotice("unpriced", true)
}

func TestReconciliationRowsSumToSummaryForEveryGrouping(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 7))
		pickString := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		pickDay := func() calendar.Day { return calendar.NewDay(2026, time.March, 24+random.IntN(14)) }
		var usageLog []string
		billFile := "date,provider,model,amount,input_tokens,output_tokens,service_tier\n"
		for range 60 {
			usageLog = append(
				usageLog,
				formatRequest(
					fmt.Sprintf("%sT%02d:00:00Z", pickDay(), random.IntN(24)),
					pickString("a", "b"),
					pickString(haikuModelID, "gpt-4o", "dollar", "unknown"),
					random.Int64N(1e6),
					random.Int64N(1e5),
					pickString(`"service_tier":"batch"`, `"web_searches":3`, `"billed_cost":0.7`),
				),
			)
			billFile += fmt.Sprintf(
				"%s,%s,%s,%s,%s\n",
				pickDay()+calendar.Day(random.IntN(5)),
				pickString("anthropic,"+haikuModelID, "anthropic,", "openai,gpt-4o", "openai,unknown"),
				pickString("1.01", "7", "0.333"),
				pickString(",", "70001,13", "999983,7"),
				pickString("", "batch"),
			)
		}
		fixture := newFixture(t, "", "", usageLog...)
		fixture.requireNoError(fixture.ConfigEditor.SetTimeZone(t.Context(), "", []string{
			"UTC",
			"Asia/Tokyo",
			"America/Los_Angeles",
			"Asia/Kolkata",
		}[seed]))
		fixture.mustImportBill(billFile, "")
		if seed%2 == 1 {
			fixture.importFile("rates.csv", "date,from,to,rate\n2026-03-01,EUR,USD,1.07\n2026-03-29,EUR,USD,1.13\n")
			fixture.requireNoError(fixture.ConfigEditor.SetCurrency(t.Context(), "", "EUR"))
		}
		for _, groupBy := range []string{"day", "month", "provider", "model"} {
			result := fixture.runReport("reconciliation?by=" + groupBy)
			result.assertRowsSumToSummary(
				"logged_cost",
				"billed_cost",
				"difference",
				"missing_traffic",
				"rate_difference",
				"unexplained",
				"difference_in_cogs",
				"billed_input_tokens",
			)
			for _, row := range result.getList("rows") {
				row.getPath("difference").
					assertEqual(subtractRat(row.getPath("billed_cost").getNumber(), row.getPath("logged_cost").getNumber()))
			}
		}
		for _, month := range []string{"2026-03", "2026-04"} {
			periodQuery := "?from=" + month + "&to=" + month
			fixture.runReport("plans"+periodQuery).
				findRow("plan", "(unreconciled)").
				getPath("cogs").
				assertEqual(fixture.runReport("reconciliation" + periodQuery).getSummary().getPath("difference_in_cogs").getNumber())
		}
	}
}

func TestDemoBillContainsTrafficAndRateDifferences(t *testing.T) {
	endMonth := calendar.NewDay(2026, time.June, 1).GetMonth()
	sampleCompany := generator.New(generator.Config{Seed: 1, CustomerCount: 150, MonthCount: 3, EndMonth: endMonth})
	fixture := openFixture(t, t.TempDir())
	var usageLog, billFile bytes.Buffer
	fixture.requireNoError(sampleCompany.WriteUsage(&usageLog))
	fixture.requireNoError(sampleCompany.WriteBill(&billFile))
	fixture.importFile("usage.jsonl", usageLog.String())
	fixture.importFile("bill.json", billFile.String())
	fixture.runReport("reconciliation?to=2026-05").getSummary().assertFields("difference=0 missing_traffic=0")
	modelReport := fixture.runReport("reconciliation?by=model&from=2026-06")
	modelReport.getSummary().assertFields("unexplained=0")
	gptRow := modelReport.findRow("key", "gpt-5.2")
	gptRow.assertFields("missing_traffic=0")
	gptRow.getPath("rate_difference").assertNear(divideRat(gptRow.getPath("logged_cost").getNumber(), newRat(10)))
	opusRow := fixture.runReport("reconciliation?by=model&from=2026-06-12&to=2026-06-15").
		findRow("key", "claude-opus-4-5")
	opusRow.assertFields("rate_difference=0 difference_rate=1/2")
	opusRow.getPath("missing_traffic").assertEqual(opusRow.getPath("logged_cost").getNumber())
}

func TestFOCUSImportPreservesPreviousBillingPeriod(t *testing.T) {
	fixture := newFixture(t, "", "", formatZeroCostRequests("2026-03-01", "2026-04-30"))
	const header = "BilledCost,BillingPeriodStart,ChargePeriodStart,ChargeClass,BillingCurrency,ChargeCategory,ProviderName,ServiceName,ServiceCategory\n"
	formatFOCUSFile := func(lines ...string) string {
		return header + strings.Join(append(lines, ""), ",USD,Usage,AWS,Amazon Bedrock,AI and Machine Learning\n")
	}
	fixture.importFile(
		"march.csv",
		formatFOCUSFile(
			"10,2026-03-01T08:00:00Z,2026-03-02T00:00:00Z,",
			"7,2026-03-01T08:00:00Z,2026-04-01T03:00:00Z,",
		),
	)
	for range 2 {
		fixture.importFile(
			"april.csv",
			formatFOCUSFile(
				"17,2026-04-01T07:00:00Z,2026-04-01T10:00:00Z,",
				"-1,2026-04-01T07:00:00Z,2026-03-02T00:00:00Z,Correction",
			),
		)
		result := fixture.runReport("reconciliation")
		result.findRow("key", "2026-03").assertFields("billed_cost=10")
		result.findRow("key", "2026-04").assertFields("billed_cost=23")
	}
}

func TestBillImportRejectsPartialOverlapOfStoredHours(t *testing.T) {
	fixture := newFixture(t, "", "", formatZeroCostRequests("2026-03-01", "2026-03-31"))
	hours := func(hours ...int64) string {
		text := "start_time,end_time,num_model_requests,model,input_tokens,output_tokens\n"
		for _, hour := range hours {
			start := newDate(2026, time.March, 1).Unix() + 3600*hour
			text += fmt.Sprintf("%d,%d,1,gpt-4o,100,0\n", start, start+3600)
		}
		return text
	}
	fixture.mustImportBill(hours(1, 2), "")
	err := fixture.importBill(hours(2, 3), "").Problems.ToError()
	if err == nil ||
		!strings.Contains(err.Error(), "some of the hours of 2026-03-01") {
		t.Errorf("overlapping hours gave %v", err)
	}
	fixture.mustImportBill(hours(1, 2, 3), "")
	fixture.runReport("reconciliation").getSummary().assertFields("billed_input_tokens=300")
}
