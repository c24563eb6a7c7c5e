package ingest

import (
	"regexp"
	"slices"
	"strings"

	"tokenmargin/ingest/billingfile"
	"tokenmargin/ingest/format"
	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/refdata"
	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usererror"
)

// Kind is the type of data in an input file.
type Kind string

// The input kinds. Detection defaults to KindUsage.
const (
	KindUsage         Kind = "usage"
	KindPrices        Kind = "prices"
	KindPlans         Kind = "plans"
	KindSubscriptions Kind = "subscriptions"
	KindCustomers     Kind = "customers"
	KindInvoices      Kind = "invoices" // Native invoices or any Stripe export.
	KindBill          Kind = "bill"     // A provider's charges.
	KindRates         Kind = "rates"    // Exchange rates.
	KindCosts         Kind = "costs"    // Costs other than model requests.
	KindScenario      Kind = "scenario" // Detected only so that it is not imported as plans.
)

// ParseKind parses the value of --kind. An empty name means auto-detection.
func ParseKind(name string) (Kind, error) {
	switch kind := Kind(name); kind {
	case "",
		KindUsage,
		KindPrices,
		KindPlans,
		KindSubscriptions,
		KindCustomers,
		KindInvoices,
		KindBill,
		KindRates,
		KindCosts:
		return kind, nil
	}
	return "", usererror.Newf(
		"--kind %s: give usage, prices, plans, subscriptions, customers, invoices, bill, rates or costs",
		name,
	)
}

func (o *Options) isKnownColumn(name string) bool {
	for _, column := range o.ColumnByField {
		if value.IsSameName(column, name) {
			return true
		}
	}
	return normalize.IsKnownColumn(name) || format.IsMarkerColumn(name) ||
		knownTableColumns[schema.NormalizeColumnName(name)]
}

var plansKeyPattern = regexp.MustCompile(
	`(?im)^\s*["']?(plans|overhead_percent)["']?\s*:\s*(\[|#|[\d."']+%?\s*(#|$)|$)`,
)

// resolveKind detects Kind if it is empty. Stripe subscriptions, customers and prices become KindInvoices, because all
// Stripe exports are stored together.
func (i *Input) resolveKind() {
	switch {
	case i.Kind == "":
		i.Kind = i.detectKind()
	case (i.Kind == KindSubscriptions || i.Kind == KindCustomers || i.Kind == KindPrices) && billingfile.IsStripeExport(&i.source):
		i.Kind = KindInvoices
	}
}

func (i *Input) detectKind() Kind {
	prefix := i.source.GetDetectionPrefix()
	table, err := i.source.OpenTable()
	if err == nil && table.Container == "jsonl" && i.source.File.HasFirstRecordKey("output_tokens") {
		return KindUsage // Fast path: for a single-record API call, full detection would take longer than parsing.
	}
	if mayBeYAML := err != nil || table.Header != nil; mayBeYAML {
		hasPlans := plansKeyPattern.Match(prefix)
		switch {
		case i.isScenario(nil, hasPlans):
			return KindScenario
		case hasPlans:
			return KindPlans
		case refdata.IsCostsDocument(prefix):
			return KindCosts
		}
	}
	if err != nil {
		return KindUsage // ReadUsage reports the error.
	}
	names := i.source.ListAvailableNames()
	kind := detectKindFromColumns(names)
	if table.Header == nil &&
		i.isScenario(schema.ListRecordKeys(i.source.File.PeekFirstRecord(), 0), kind == KindPlans) {
		return KindScenario
	}
	if kind == KindUsage && table.Header == nil && !slices.ContainsFunc(names, isUsageColumn) &&
		catalog.IsPublicCatalog(prefix) {
		return KindPrices
	}
	return kind
}

func isUsageColumn(name string) bool {
	key := value.NormalizeName(name)
	return key == "usage" || key == "calltype" || strings.Contains(key, "token") && normalize.IsCountColumn(name)
}

func detectKindFromColumns(names schema.ColumnNames) Kind {
	if slices.ContainsFunc(names, isUsageColumn) {
		return KindUsage
	}
	hasModelColumn := names.HasModelColumn()
	switch {
	case billingfile.HasStripeColumns(names):
		return KindInvoices
	case names.HasAny("plans") && !hasModelColumn:
		return KindPlans
	case refdata.HasCostColumns(names):
		return KindCosts
	case refdata.HasRateColumns(names):
		return KindRates
	case billingfile.HasBillColumns(names):
		return KindBill
	case billingfile.HasBillingColumns(names) && !refdata.HasPlanAndStartColumns(names):
		return KindInvoices
	case refdata.HasPriceColumns(names):
		return KindPrices
	case hasModelColumn:
	case refdata.HasSubscriptionColumns(names):
		return KindSubscriptions
	case refdata.HasCustomerColumns(names):
		return KindCustomers
	}
	return KindUsage
}

// hasColumn reports whether the input's header or first record contains name.
func (i *Input) hasColumn(name string) bool {
	_, err := i.source.OpenTable()
	return err == nil && slices.Contains(i.source.ListColumnNames(), name)
}

// knownTableColumns is the set of normalized column names of all reference and billing tables.
var knownTableColumns = func() map[string]bool {
	columnKeys := map[string]bool{}
	for _, table := range slices.Concat(refdata.Schemas, billingfile.Schemas) {
		for name := range strings.FieldsSeq(strings.Join(table.Fields, " ")) {
			columnKeys[schema.NormalizeColumnName(name)] = true
		}
	}
	return columnKeys
}()
