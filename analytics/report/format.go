package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"tokenmargin/internal/money"
)

// UnknownPlaceholder is displayed for an unknown or undefined value.
const UnknownPlaceholder = "—"

// FormatCount formats an integer with thousands separators.
func FormatCount[N int | int64](count N) string {
	if count < 0 {
		return "−" + FormatCount(-count)
	}
	return money.GroupThousands(strconv.FormatInt(int64(count), 10))
}

// FormatQuantity formats an exact decimal with thousands separators.
func FormatQuantity(amount money.Amount) string {
	if amount.IsNegative() {
		return "−" + FormatQuantity(amount.Neg())
	}
	return money.GroupThousands(amount.String())
}

// FormatPlural formats count followed by noun, with the suffix "s" unless count is 1.
func FormatPlural[N int | int64](count N, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return FormatCount(count) + " " + noun
}

// FormatPercent formats a share as a percentage with one decimal place.
func FormatPercent(share Share) string {
	switch magnitude := math.Abs(float64(share)); {
	case !share.IsDefined():
		return UnknownPlaceholder
	case share > 0 && magnitude < 0.0005:
		return "<0.1%"
	}
	return formatDecimal(float64(share)*100, 1) + "%"
}

// FormatRounded formats value with 2 decimal places below 10, 1 below 100, and none otherwise.
func FormatRounded(value Number) string {
	switch magnitude := math.Abs(float64(value)); {
	case math.IsNaN(magnitude) || math.IsInf(magnitude, 0):
		return UnknownPlaceholder
	case magnitude >= 100:
		return formatDecimal(float64(value), 0)
	case magnitude >= 10:
		return formatDecimal(float64(value), 1)
	}
	return formatDecimal(float64(value), 2)
}

// FormatCompact formats a large value with a magnitude suffix, such as 1.2M.
func FormatCompact(value float64) string {
	for _, unit := range []struct {
		multiplier float64
		suffix     string
	}{
		{multiplier: 1e12, suffix: "T"},
		{multiplier: 1e9, suffix: "B"},
		{multiplier: 1e6, suffix: "M"},
		{multiplier: 1e3, suffix: "k"},
	} {
		// The factor 0.99995 prevents rounding to 1000 of the next smaller unit.
		if math.Abs(value) >= max(1e4, 0.99995*unit.multiplier) {
			return strings.TrimSuffix(fmt.Sprintf("%.1f", value/unit.multiplier), ".0") + unit.suffix
		}
	}
	return formatDecimal(value, 0)
}

func formatDecimal(value float64, decimalPlaces int) string {
	text := money.GroupThousands(strconv.FormatFloat(math.Abs(value), 'f', decimalPlaces, 64))
	if value < 0 && strings.Trim(text, "0.,") != "" {
		return "−" + text
	}
	return text
}
