package tasks

import (
	"net/url"
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// Options holds the parameters of the task reports that are not in analytics.Filter.
type Options struct {
	// ReviewRate is the cost of one hour of review, in the reporting currency.
	ReviewRate money.Optional
	// Feature, VariantA and VariantB select what to compare. Empty values default to the costliest feature and its
	// most used variants.
	Feature, VariantA, VariantB string
	// SplitDay, unless it is calendar.Forever, compares the days before it with the days from it onwards.
	SplitDay calendar.Day
}

var maxReviewRate = money.NewFromInt(10_000_000)

// ParseOptions reads review_rate, feature, variant_a, variant_b and split_date.
func ParseOptions(query url.Values) (Options, error) {
	options := Options{
		Feature:  query.Get("feature"),
		VariantA: query.Get("variant_a"),
		VariantB: query.Get("variant_b"),
		SplitDay: calendar.MaxDay,
	}
	var validationErrors usererror.List
	if text := strings.TrimSpace(query.Get("review_rate")); text != "" {
		rate, err := money.Parse(text)
		options.ReviewRate = money.NewOptional(rate)
		if err != nil || rate.IsNegative() || maxReviewRate.Less(rate) {
			validationErrors.AddErrorf(
				"review_rate is %q; give the cost of an hour as a plain number from 0 to %s, such as 45",
				text,
				maxReviewRate,
			)
		}
	}
	if text := strings.TrimSpace(query.Get("split_date")); text != "" {
		var err error
		options.SplitDay, err = calendar.ParseDay(text)
		if err != nil || options.SplitDay < 0 || options.SplitDay >= calendar.MaxDay {
			validationErrors.AddErrorf(
				"split_date is %q; give the first day after the change, such as 2026-03-15",
				text,
			)
		}
		if options.VariantA != "" || options.VariantB != "" {
			validationErrors.AddErrorf(
				"compare two variants, or before and after a date; leave out split_date, or variant_a and variant_b",
			)
		}
	}
	if options.VariantA != "" && options.VariantA == options.VariantB {
		validationErrors.AddErrorf("variant_a and variant_b are both %q; name two variants", options.VariantA)
	}
	return options, validationErrors.ToError()
}

func (o Options) hasSplitDay() bool { return o.SplitDay != calendar.MaxDay }
