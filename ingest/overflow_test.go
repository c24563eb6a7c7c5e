package ingest_test

import (
	"strings"
	"testing"

	"tokenmargin/ingest"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

func TestStripeInvoiceWithOverflowingSumIsRejected(t *testing.T) {
	// 100,000 amounts of 10^14 exceed the int64 maximum of 9.2 × 10^18.
	amounts := strings.Repeat(`{"amount":100000000000000},`, 100_000) + `{"amount":1}`
	for name, member := range map[string]string{
		"lines": `"lines":{"data":[` + amounts + `]}`,
		"taxes": `"total_taxes":[` + amounts + `]`,
	} {
		t.Run(name, func(t *testing.T) {
			text := `{"object":"invoice","id":"in_1","customer":"cus_1","currency":"jpy","total":1,` + member + "}\n"
			_, err := readBilling(t, text, ingest.Options{TempDir: t.TempDir()})
			assertUserError(t, err, "invoice in_1", "overflows the limit")
		})
	}
}

func TestStripeSubscriptionWithOverflowingTaxIsRejected(t *testing.T) {
	// 1,750,000 rates of 10^14 exceed the money.Amount maximum of 1.7 × 10^20.
	taxRates := strings.Repeat(`{"inclusive":1,"percentage":1e14},`, 1_750_000) + `{}`
	text := `{"object":"subscription","id":"sub_1","customer":"cus_1","status":"active","currency":"usd",` +
		`"start_date":1767225600,"plan":{"id":"price_1"},"default_tax_rates":[` + taxRates + "]}\n"
	_, err := readBilling(t, text, ingest.Options{TempDir: t.TempDir()})
	assertUserError(t, err, "input: ", "overflows the limit of 1.7e20")
}

func TestBillSumsMaximumAmountsExactly(t *testing.T) {
	const header = "date,provider,amount\n"
	options := ingest.Options{TempDir: t.TempDir()}
	text := header + strings.Repeat("2026-03-01,openai,1000000000000\n", 10_000)
	bill, err := readAsKind(t, ingest.KindBill, text, options, (*ingest.Input).ReadBill)
	requireNoError(t, err)
	assertEqual(t, bill.Days[0].Items[0].Amount.String(), err, "10000000000000000")

	text = header + "2026-03-01,openai,1000000000001\n"
	_, err = readAsKind(t, ingest.KindBill, text, options, (*ingest.Input).ReadBill)
	assertUserError(t, err, "line 2: amount is 1000000000001")
}

// overflowingSink adds 10^18 per record, which overflows at the 171st record.
type overflowingSink struct{ total money.Amount }

func (s *overflowingSink) AddRecord(*usage.Record) error {
	s.total = s.total.Add(money.NewFromInt(1e18))
	return nil
}

func TestOverflowInUsageWorkerIsReturnedAsError(t *testing.T) {
	for name, rowCount := range map[string]int{"one worker": 200, "concurrent workers": 100_000} {
		t.Run(name, func(t *testing.T) {
			text := "timestamp,model,output_tokens\n" + strings.Repeat("2026-03-01T10:00:00Z,m,1\n", rowCount)
			readUsage := func(input *ingest.Input) (ingest.Result, error) {
				return input.ReadUsage(t.Context(), func() usage.Sink { return new(overflowingSink) })
			}
			_, err := readAsKind(t, ingest.KindUsage, text, ingest.Options{}, readUsage)
			assertUserError(t, err, "overflows the limit of 1.7e20")
		})
	}
}
