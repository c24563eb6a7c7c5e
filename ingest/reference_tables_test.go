package ingest_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"tokenmargin/ingest"
	"tokenmargin/ingest/tabular"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

func assertEqual[T any](t *testing.T, actual T, err error, expected T) {
	t.Helper()
	diff := cmp.Diff(expected, actual, cmp.Comparer(func(a, b money.Amount) bool { return a == b }))
	if err != nil ||
		diff != "" {
		t.Errorf("error %v, difference (-expected +actual):\n%s", err, diff)
	}
}

func TestReadSubscriptionsAcceptsAllContainers(t *testing.T) {
	expected := []pricing.Subscription{
		{Customer: "007", Plan: "free", Start: calendar.NewDay(2026, 1, 10), Until: calendar.MaxDay, Seats: 1},
		{
			Customer:        "007",
			Plan:            "team",
			Start:           calendar.NewDay(2026, 2, 15),
			Until:           calendar.NewDay(2026, 7, 1),
			Seats:           12,
			DiscountPercent: money.MustParse("12.5"),
		},
	}
	for _, input := range []string{
		"customer_id,plan,start,end,seats,discount_percent\n007,free,2026-01-10\n007,team,2026-02-15,2026-06-30,12,12.5\n007,free,2026-01-10,,,",
		"Customer;Plan;Start Date;End Date;Seats;Discount\n007;free;10/01/2026;;;\n007;team;15/02/2026;30/06/2026;12;12,5 %\n",
		`{"subscriptions":[{"customer_id":"007","plan":"free","start":"2026-01-10","end":null},{"customer_id":"007","plan":"team","start":"2026-02-15T00:00:00+02:00","end":"2026-06-30","seats":12,"discount":12.5}]}`,
		buildWorkbook(t, map[string]string{"F5": "0.0%"}, []any{
			"customer_id",
			"plan",
			"start",
			"end",
			"seats",
			"discount",
		},
			[]any{"007", "free", 46032}, []any{"007", "team", 46068, 46203, 12, 0.125}),
	} {
		actual, err := readAsKind(
			t,
			ingest.KindSubscriptions,
			input,
			ingest.Options{},
			(*ingest.Input).ReadSubscriptions,
		)
		assertEqual(t, actual, err, expected)
	}
	actual, err := readAsKind(t, ingest.KindSubscriptions, "org,since\n007,2026-01-10\n",
		ingest.Options{
			ColumnByField:  flagValues{"customer_id": "org", "start": "since"},
			DefaultByField: flagValues{"plan": "free"},
		}, (*ingest.Input).ReadSubscriptions)
	assertEqual(t, actual, err, expected[:1])
}

func TestReadSubscriptionsReportsAllErrors(t *testing.T) {
	for input, expectedMessages := range map[string][]string{
		"customer_id,plan,start,end,seats\na,,2026-01-10\nb,pro,soon\nc,pro,2026-02-01,2026-01-31\nd,pro,2026-02-01,,-1\na,pro,2026-01-10\n": {
			"line 2: plan is empty", "line 3: start", "line 4: end 2026-01-31 is before", "line 5: seats", "line 6: a has another"},
		"customer_id,plan,start\na,pro,3/4/2026\n":                {"line 2", "--date-order"},
		"customer_id,plan,start,discount\na,pro,2026-01-01,0.2\n": {"write 20% or 0.2%"},
		"org,plan,start\na,pro,2026-01-01\n":                      {"--map customer_id=COLUMN", "org, plan, start"},
	} {
		_, err := readAsKind(t, ingest.KindSubscriptions, input, ingest.Options{}, (*ingest.Input).ReadSubscriptions)
		assertUserError(t, err, expectedMessages...)
	}
}

func TestReadCustomersParsesLinksAndRejectsConflicts(t *testing.T) {
	const header = "customer_id,name,user_id,api_key_id,alias\n"
	actual, err := readAsKind(
		t,
		ingest.KindCustomers,
		header+"cus_1,Acme,u1,,acme\ncus_2,Zed,,,\n",
		ingest.Options{},
		(*ingest.Input).ReadCustomers,
	)
	assertEqual(t, actual, err, []usage.CustomerLink{
		{Field: usage.CustomerID, Value: "acme", Customer: "cus_1", Name: "Acme"},
		{Field: usage.UserID, Value: "u1", Customer: "cus_1", Name: "Acme"},
		{Field: usage.CustomerID, Customer: "cus_2", Name: "Zed"},
	})
	_, err = readAsKind(
		t,
		ingest.KindCustomers,
		header+"cus_1,,u1\ncus_2,,u1\n",
		ingest.Options{},
		(*ingest.Input).ReadCustomers,
	)
	assertUserError(t, err, "line 3: user_id u1 already belongs to cus_1")
}

func TestReadPricesParsesPricesAliasesAndDiscounts(t *testing.T) {
	rates := map[catalog.Component]money.Amount{
		catalog.ComponentInput:     money.NewFromInt(3),
		catalog.ComponentOutput:    money.MustParse("22.5"),
		catalog.ComponentCacheRead: money.MustParse("0.3"),
	}
	expected := catalog.Overrides{
		Prices:    []catalog.Price{{Model: "x", EffectiveFrom: calendar.NewDay(2026, 1, 1), Rates: rates}},
		Aliases:   []catalog.Alias{{Name: "prod", Model: "x"}},
		Discounts: []catalog.Discount{{Provider: "openai", Percent: money.NewFromInt(10)}},
	}
	for _, input := range []string{
		"model,effective_from,service_tier,input,output,cache_read,alias,provider,discount\nx,2026-01-01,standard,3,22.50,0.30\nx,,,,,,prod\n,,,,,,,OpenAI,10%\n",
		"Model;Effective from;Input price (USD per 1M tokens);Output ($/MTok);Cached input;Alias;Provider;Discount\nx;1.1.2026;$3;22,5;0,3;prod\n;;;;;;openai;10\n",
		`[{"model":"x","effective_from":"2026-01-01","input":3,"output":22.5,"cache_read":3e-1,"alias":"prod"},{"provider":"openai","discount":10}]`,
	} {
		actual, err := readAsKind(t, ingest.KindPrices, input, ingest.Options{}, (*ingest.Input).ReadPrices)
		assertEqual(t, actual, err, expected)
	}
	_, err := readAsKind(
		t,
		ingest.KindPrices,
		"model,input,output,cache_raed\nx,-1,2\ny,1,\nz,1,1\nz,2,2\n",
		ingest.Options{},
		(*ingest.Input).ReadPrices,
	)
	assertUserError(t, err, `"cache_raed"`, "line 2: input is -1", "line 3: output is empty", "line 5: z has a price")
}

func TestReadTextDecodesPlansToUTF8(t *testing.T) {
	for input, expected := range map[string]string{
		"\ufeff# Ours\r\nplans:\r\n  - name: caf\u00e9\r\n": "# Ours\r\nplans:\r\n  - name: café\r\n",
		"overhead_percent: 20 # caf\xe9\nplans: []\n":       "overhead_percent: 20 # café\nplans: []\n",
		compressGzip(`{"plans":[{"name":"pro"}]}`):          `{"plans":[{"name":"pro"}]}`,
	} {
		actual, err := readAsKind(t, ingest.KindPlans, input, ingest.Options{}, (*ingest.Input).ReadText)
		assertEqual(t, string(actual), err, expected)
	}
	assertEqual(t, string(tabular.DecodeText([]byte("\xff\xfea\x00\xe9\x00"))), nil, "aé")
}
