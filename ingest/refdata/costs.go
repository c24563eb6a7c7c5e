package refdata

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"tokenmargin/ingest/schema"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/configfile"
)

var costSchema = schema.Table{Kind: "costs", Fields: []string{
	"name item vendor description",
	"amount cost monthly_cost",
	"month",
	"from start",
	"to end",
	"currency",
	"by allocate allocate_by allocated_by allocation basis",
	"features feature",
	"models",
}, MaxRows: billing.MaxMonthlyCosts, RowLimitHint: "combine the monthly costs that have the same allocation basis"}

// costsKeyPattern matches the top-level keys of a YAML or JSON costs document.
var costsKeyPattern = regexp.MustCompile(`(?m)(^|^\s*\{?\s*")(payment_fees|monthly_costs|internal)"?\s*:\s*([\[{#]|$)`)

// IsCostsDocument reports whether prefix starts a YAML or JSON costs document.
func IsCostsDocument(prefix []byte) bool { return costsKeyPattern.Match(prefix) }

// HasCostColumns reports whether names are the columns of a monthly costs table.
func HasCostColumns(names schema.ColumnNames) bool {
	return costSchema.HasFields(names, "name", "amount") && !names.HasModelColumn() &&
		!names.HasAny("id", "customer_id", "customer", "provider") &&
		(costSchema.HasFields(names, "month") || costSchema.HasFields(names, "by") || names.HasAny("from"))
}

// ReadCosts parses a costs document or a table of monthly costs.
func ReadCosts(source *schema.Source) (costs billing.CostConfig, err error) {
	if source.File.IsText() && IsCostsDocument(source.GetDetectionPrefix()) {
		text, err := source.ReadText("costs", configfile.MaxBytes)
		if err != nil {
			return costs, err
		}
		err = configfile.DecodeAndValidate(text, &costs)
		return costs, err
	}
	err = source.ReadRows(&costSchema, []string{"name", "amount"}, func() func(*schema.Row) {
		costs.MonthlyCosts = nil
		var lineNumbers []int64
		return func(row *schema.Row) {
			cost := parseMonthlyCost(row)
			if i := slices.IndexFunc(costs.MonthlyCosts, cost.HasSameKey); i >= 0 {
				row.AddErrorf(
					"name %s is also on line %d, for the same month: sum the two amounts, or use different names",
					cost.Name,
					lineNumbers[i],
				)
			} else {
				costs.MonthlyCosts = append(costs.MonthlyCosts, cost)
				lineNumbers = append(lineNumbers, row.Line)
			}
		}
	})
	return costs, err
}

func parseMonthlyCost(row *schema.Row) billing.MonthlyCost {
	row.RequireFields("name", "amount")
	cost := billing.MonthlyCost{
		Name:     row.GetText("name"),
		Currency: cmp.Or(row.ParseCurrency("currency"), row.DetectCurrencyFromSymbol("amount")),
		From:     row.ParseMonth("from"),
		To:       row.ParseMonth("to"),
		Basis:    billing.AllocationBasis(strings.ToLower(row.GetText("by"))),
		Features: row.ParseList("features"),
		Models:   row.ParseList("models"),
	}
	cost.Amount, _ = row.ParseCurrencyAmount("amount", cost.Currency)
	if month := row.ParseMonth("month"); month != 0 {
		cost.From = month
		cost.To = month
	} else if !row.HasValue("month") && !row.HasValue("from") {
		row.AddErrorf("%s has no date: set month for a single month, or from for a recurring cost", cost.Name)
	}
	if cost.Basis != "" && !slices.Contains(billing.AllocationBases, cost.Basis) {
		row.AddErrorf("by is %q; expected cost, requests, tokens or evenly", cost.Basis)
	}
	return cost
}
