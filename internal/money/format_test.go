package money

import "testing"

func TestFormatAmountUsesCurrencyFormat(t *testing.T) {
	mustParse := MustParse
	eur := Currency("EUR")
	jpy := Currency("JPY")
	for _, testCase := range [][2]string{
		{USD.FormatAmount(mustParse("1234.565")), "$1,234.57"}, {Currency("").FormatAmount(mustParse("-0.00123")), "−$0.0012"}, {USD.FormatRounded(mustParse("1999.5")), "$2,000"},
		{USD.FormatAmount(mustParse("0.0149")), "$0.015"}, {USD.FormatAmount(mustParse("0.03")), "$0.03"}, {USD.FormatAmount(mustParse("0.0999")), "$0.10"}, {USD.FormatAmount(mustParse("0.104")), "$0.10"},
		{eur.FormatSigned(mustParse("12")), "+€12.00"}, {
			eur.FormatSigned(mustParse("-1200")),
			"−€1,200",
		}, {eur.FormatExact(mustParse("0.12345")), "€0.12345"},
		{jpy.FormatAmount(mustParse("1234.5")), "¥1,235"}, {jpy.FormatAmount(mustParse("0.456")), "¥0.46"}, {jpy.FormatAmount(Zero), "¥0"}, {jpy.FormatExact(mustParse("3000")), "¥3,000"},
		{Currency("CAD").FormatAmount(One), "CA$1.00"}, {Currency("SEK").FormatAmount(One), "SEK\u00a01.00"},
		{Currency("KWD").FormatAmount(One), "KWD\u00a01.000"}, {Currency("QQQ").FormatAmount(One), "QQQ\u00a01.00"},
	} {
		if testCase[0] != testCase[1] {
			t.Errorf("actual %q; expected %q", testCase[0], testCase[1])
		}
	}
}
