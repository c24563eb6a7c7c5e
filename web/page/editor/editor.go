// Package editor renders and parses the plan form fields that the scenario and settings pages share.
package editor

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// FormPrefix is the root of the input names in the plan editor and lab forms. Each input is named by its path in the
// document; see configfile.DecodeForm.
const FormPrefix = "doc"

// FieldPath is a dot-separated path into the form's document.
type FieldPath string

func (f FieldPath) AppendKeys(keys ...any) FieldPath {
	for _, key := range keys {
		f += FieldPath(fmt.Sprint(".", key))
	}
	return f
}

func (f FieldPath) GetInputName(key string) string { return string(f.AppendKeys(key)) }

// BuildRemoveAction returns the value of the "do" field that removes the row at f.
func (f FieldPath) BuildRemoveAction() string { return "remove " + string(f) }

// BuildAddAction returns the value of the "do" field that adds a row at f. pairs holds alternating keys and initial
// values.
func (f FieldPath) BuildAddAction(pairs ...string) string {
	values := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		values.Set(f.GetInputName(pair[0]), pair[1])
	}
	return "add " + string(f) + " " + values.Encode()
}

// BuildSwapAction returns the value of the "do" field that swaps the rows at f and otherPath.
func (f FieldPath) BuildSwapAction(otherPath FieldPath) string {
	return "swap " + string(f) + " " + string(otherPath)
}

// ApplyRowAction applies the add, remove or swap action in the "do" field to form and returns the path of the affected
// row.
func ApplyRowAction(form url.Values) (changedPath string) {
	verb, arguments, _ := strings.Cut(form.Get("do"), " ")
	rowPath, query, _ := strings.Cut(arguments, " ")
	switch verb {
	case "add":
		values, _ := url.ParseQuery(query)
		maps.Copy(form, values)
	case "remove":
		maps.DeleteFunc(form, func(name string, _ []string) bool { return strings.HasPrefix(name, rowPath+".") })
	case "swap":
		swappedValues := url.Values{}
		for sourcePrefix, targetPrefix := range map[string]string{
			rowPath + ".": query + ".",
			query + ".":   rowPath + ".",
		} {
			for name, values := range form {
				if key, isInRow := strings.CutPrefix(name, sourcePrefix); isInRow {
					swappedValues[targetPrefix+key] = values
					delete(form, name)
				}
			}
		}
		maps.Copy(form, swappedValues)
	}
	return rowPath
}

// RemoveUnusedLimits removes limits whose At and PerSeat are zero, because the meter and action selects always submit
// a value. It also clears To unless the action is downshift.
func RemoveUnusedLimits(plans []pricing.Plan) {
	for i, plan := range plans {
		if plan.Limit != nil && plan.Limit.At.IsZero() && plan.Limit.PerSeat.IsZero() {
			plans[i].Limit = nil
		} else if plan.Limit != nil && plan.Limit.Action != pricing.ActionDownshift {
			plan.Limit.To = ""
		}
	}
}

func getLimitOrDefault(plan pricing.Plan) pricing.Limit {
	if plan.Limit == nil {
		return pricing.Limit{Meter: pricing.MeterCost}
	}
	return *plan.Limit
}

func FormatAmountInput(amount money.Amount) string {
	if amount.IsZero() {
		return ""
	}
	millions := amount.MulRatio(1, 1_000_000)
	if !millions.Less(money.One) && millions.Round(2).MulInt(1_000_000) == amount {
		return millions.String() + "M"
	}
	return amount.String()
}

func FormatOptionalAmount(amount *money.Amount) string {
	if amount == nil {
		return ""
	}
	return amount.String()
}

func FormatCountInput[N int | int64](count N) string {
	return FormatAmountInput(money.NewFromInt(int64(count)))
}

func FormatOptionalDay(day calendar.Day) string {
	if day == 0 {
		return ""
	}
	return day.String()
}

// computeSliderRange returns a slider's maximum and step. The maximum is 2.5 times value (fallback if value <= 0),
// rounded up to 1, 2 or 5 times a power of ten.
func computeSliderRange(value money.Amount, fallback float64) (maxValue, step string) {
	minUpperBound := fallback
	if value.IsPositive() {
		minUpperBound = 2.5 * value.ToFloat64()
	}
	for scale := money.MustParse("0.000001"); ; scale = scale.MulInt(10) {
		for _, digit := range []int64{1, 2, 5} {
			if upperBound := scale.MulInt(digit); upperBound.ToFloat64() >= minUpperBound {
				return upperBound.String(), upperBound.MulRatio(1, 100).String()
			}
		}
	}
}

// getDefaultSliderMax returns the slider maximum for a meter that has no value.
func getDefaultSliderMax(meter pricing.Meter) float64 {
	switch {
	case slices.Contains([]pricing.Meter{
		pricing.MeterTokens,
		pricing.MeterInputTokens,
		pricing.MeterOutputTokens,
	}, meter):
		return 50e6
	case meter == pricing.MeterCost:
		return 100
	}
	return 5000
}
