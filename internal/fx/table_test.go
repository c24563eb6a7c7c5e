package fx

import (
	"strings"
	"testing"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

func mustParseDay(text string) calendar.Day {
	day, err := calendar.ParseDay("2026-" + text)
	if err != nil {
		panic(err)
	}
	return day
}

// mustParseRates parses space-separated items such as 01-31,EUR,USD,1.25.
func mustParseRates(text string) (parsedRates []Rate) {
	for item := range strings.FieldsSeq(text) {
		fields := strings.Split(item, ",")
		parsedRates = append(parsedRates, Rate{
			Day:  mustParseDay(fields[0]),
			From: money.Currency(fields[1]),
			To:   money.Currency(fields[2]),
			Rate: money.MustParse(fields[3]),
		})
	}
	return parsedRates
}

func TestConvertAmountSelectsRate(t *testing.T) {
	const ecbRates = "01-05,EUR,USD,1.2 01-05,EUR,JPY,180 01-20,EUR,JPY,186 03-01,EUR,USD,1.25 03-01,EUR,JPY,200 "
	for name, testCase := range map[string]struct{ rates, from, to, date, expected string }{
		"a rate holds until the next": {
			rates:    ecbRates,
			from:     "EUR",
			to:       "USD",
			date:     "02-28",
			expected: "72",
		},
		"the next holds from its own day": {
			rates:    ecbRates,
			from:     "EUR",
			to:       "USD",
			date:     "03-01",
			expected: "75",
		},
		"there is none before the first": {
			rates:    ecbRates,
			from:     "EUR",
			to:       "USD",
			date:     "01-04",
			expected: "",
		},
		"an inverse is not rounded first": {
			rates:    ecbRates,
			from:     "USD",
			to:       "EUR",
			date:     "01-05",
			expected: "50",
		},
		"a cross rate": {
			rates:    ecbRates,
			from:     "USD",
			to:       "JPY",
			date:     "01-19",
			expected: "9000",
		},
		"a cross rate moves with either rate": {
			rates:    ecbRates,
			from:     "USD",
			to:       "JPY",
			date:     "01-20",
			expected: "9300",
		},
		"a pair's own rate wins for 35 days": {
			rates:    ecbRates + "01-10,USD,JPY,140",
			from:     "USD",
			to:       "JPY",
			date:     "02-14",
			expected: "8400",
		},
		"and then gives way to a newer one": {
			rates:    ecbRates + "01-01,USD,JPY,140",
			from:     "USD",
			to:       "JPY",
			date:     "02-06",
			expected: "9300",
		},
		"but not to an older one": {
			rates:    ecbRates + "01-10,USD,JPY,140",
			from:     "USD",
			to:       "JPY",
			date:     "02-28",
			expected: "8400",
		},
		"of a day's two, that in this direction": {
			rates:    "01-01,USD,EUR,0.83 01-01,EUR,USD,1.2",
			from:     "USD",
			to:       "EUR",
			date:     "01-01",
			expected: "49.8",
		},
		"two common currencies are one too many": {
			rates:    ecbRates + "01-01,GBP,JPY,200",
			from:     "GBP",
			to:       "USD",
			date:     "03-01",
			expected: "",
		},
		"an unknown currency": {
			rates:    ecbRates,
			from:     "CHF",
			to:       "USD",
			date:     "03-01",
			expected: "",
		},
		"the reporting currency needs no rate": {rates: "", from: "CHF", to: "CHF", date: "03-01", expected: "60"},
		"a cross rate out of range is not a rate": {
			rates:    "01-01,AAA,BBB,1e7 01-01,BBB,CCC,1e7",
			from:     "AAA",
			to:       "CCC",
			date:     "03-01",
			expected: "",
		},
	} {
		table := NewTable(money.Currency(testCase.to), mustParseRates(testCase.rates))
		actual, isConverted := table.ConvertAmount(
			money.NewFromInt(60),
			money.Currency(testCase.from),
			mustParseDay(testCase.date),
		)
		if isConverted != (testCase.expected != "") || isConverted && actual.String() != testCase.expected ||
			isConverted != table.CanConvert(money.Currency(testCase.from), mustParseDay(testCase.date)) {
			t.Errorf(
				"%s: 60 %s is %s %s (known: %t), expected %q",
				name,
				testCase.from,
				actual,
				testCase.to,
				isConverted,
				testCase.expected,
			)
		}
	}
}

func TestMergeRatesReplacesSamePairAndDayInEitherDirection(t *testing.T) {
	merged, unchangedCount, replacedCount := MergeRates(
		mustParseRates("01-01,EUR,USD,1.2 01-02,EUR,USD,1.3 01-02,EUR,JPY,180"),
		mustParseRates("01-01,EUR,USD,1.2 01-02,USD,EUR,0.8 01-03,EUR,USD,1.1"),
	)
	if len(merged) != 4 || unchangedCount != 1 || replacedCount != 1 ||
		merged[2] != mustParseRates("01-02,USD,EUR,0.8")[0] {
		t.Errorf("actual %v, with %d the same and %d replacing", merged, unchangedCount, replacedCount)
	}
}
