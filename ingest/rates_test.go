package ingest

import (
	"fmt"
	"strings"
	"testing"
)

func readRates(t *testing.T, text string, options Options) (rates string, err error) {
	t.Helper()
	options.TempDir = t.TempDir()
	err = VisitInputs(t.Context(), "rates.csv", strings.NewReader(text), options, func(input *Input) error {
		if input.Kind != KindRates {
			t.Errorf("%q is detected as %s", text, input.Kind)
		}
		file, err := input.ReadRates()
		for _, rate := range file.Rates {
			rates += fmt.Sprintf("%s %s; ", rate.Day, rate)
		}
		return err
	})
	return rates, err
}

func TestReadRatesAcceptsAllLayouts(t *testing.T) {
	const usdAndJPYRates, gbpRate = "2026-03-02 1 EUR = 1.175 USD; 2026-03-02 1 EUR = 184.1 JPY; ", "2026-03-02 1 EUR = 0.87 GBP; "
	for text, expected := range map[string]string{
		"date,from,to,rate\n2026-03-02,EUR,USD,1.175\n2026-03-02,eur,jpy,184.10\n2026-03-02,EUR,USD,1.1750\n2026-03-02,EUR,EUR,1\n":     usdAndJPYRates,
		"Effective date;Base currency;Quote currency;Exchange rate\n2026-03-02;EUR;USD;1,175\n2026-03-02;EUR;JPY;184,1\n":               usdAndJPYRates,
		"date,pair,rate\n2026-03-02,EUR/USD,1.175\n2026-03-02,EURJPY,184.1\n":                                                           usdAndJPYRates,
		`[{"date":"2026-03-02","base":"EUR","quote":"USD","rate":1.175},{"date":"2026-03-02","base":"EUR","quote":"JPY","rate":184.1}]`: usdAndJPYRates,
		"date,base,USD,JPY,EUR\n2026-03-02,EUR,1.175,184.1,1\n":                                                                         usdAndJPYRates,
		"Date,USD,JPY,CYP,GBP,\n2026-03-02,1.175,184.1,N/A,0.87,\n":                                                                     usdAndJPYRates + gbpRate,
		"Date, USD, JPY, GBP, \n02 March 2026, 1.1750, 184.10, 0.87000, \n":                                                             usdAndJPYRates + gbpRate,
	} {
		if actual, err := readRates(t, text, Options{}); err != nil || actual != expected {
			t.Errorf("%q returns %q, %v", text, actual, err)
		}
	}
	actual, err := readRates(
		t,
		"date,EUR\n2026-03-02,0.85\n",
		Options{DefaultByField: map[string]string{"from": "USD"}},
	)
	if err != nil ||
		actual != "2026-03-02 1 USD = 0.85 EUR; " {
		t.Errorf("with a base that is set: %q, %v", actual, err)
	}
}

func TestReadRatesRejectsInvalidRates(t *testing.T) {
	const validPrefix = "date,from,to,rate\n2026-03-02,EUR,USD,1.25\n"
	for text, expected := range map[string]string{
		validPrefix + "2026-03-02,EUR,USD,1.26\n":               "line 3: 1 EUR = 1.26 USD on 2026-03-02 conflicts with line 2, which has 1 EUR = 1.25 USD",
		validPrefix + "2026-03-02,USD,EUR,1.25\n":               "conflicts with line 2",
		validPrefix + "2026-03-03,EUR,USD,0\n":                  "line 3: rate is 0",
		validPrefix + "2026-03-03,EUR,USD,-1\n":                 "line 3: rate is -1",
		validPrefix + "2026-03-03,EUR,USD,\n":                   "line 3: rate is empty",
		validPrefix + "2026-03-03,EUR,EUR,2\n":                  "two different currencies",
		validPrefix + "2026-03-03,Euro,USD,2\n":                 "not a currency",
		"date,pair,rate\n2026-03-03,EUR,2\n":                    "such as EUR/USD",
		"date,currency,rate\n2026-03-03,EUR,2\n":                "no column gives from",
		"date,USD\n2026-03-03,1.25\n":                           "no column gives from",
		"date,USD,EUR,JPY\n2026-03-03,1.3,1.1,200\n":            "no column gives from",
		"date,from,to,rate,units\n2026-03-03,JPY,CHF,0.5,100\n": `the column "units"`,
	} {
		if _, err := readRates(t, text, Options{}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q returns %v, expected %q", text, err, expected)
		}
	}
}
