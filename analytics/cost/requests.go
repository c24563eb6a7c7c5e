package cost

import (
	"cmp"
	"context"
	"slices"
	"time"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// RequestRow is one stored request with its cost.
type RequestRow struct {
	Time                string         `json:"timestamp" label:"Time (UTC)"`
	ID                  string         `json:"id" label:"Id"`
	Customer            string         `json:"customer_id"`
	Model               string         `json:"model"`
	Feature             string         `json:"feature"`
	UncachedInputTokens int64          `json:"uncached_input_tokens"`
	CacheReadTokens     int64          `json:"cache_read_tokens"`
	CacheWriteTokens    int64          `json:"cache_write_tokens" label:"Cache writes"`
	OutputTokens        int64          `json:"output_tokens"`
	Cost                money.Optional `json:"cost"`
}

// convertRecordToUsage converts record to daily usage, dimensions and a rate, so that it is priced by the same code as
// aggregated usage.
func convertRecordToUsage(
	record *usage.Record,
	priceCatalog *catalog.Catalog,
) (*ledger.DailyUsage, *ledger.UsageDimensions, *catalog.Rate) {
	rateQuery := catalog.RateQuery{
		Provider:  record.GetText(usage.Provider),
		Model:     record.GetText(usage.Model),
		Tier:      record.GetText(usage.ServiceTier),
		Region:    record.GetText(usage.Region),
		Timestamp: time.UnixMicro(record.GetInt(usage.Timestamp)).UTC(), PromptTokens: record.GetPromptSize(),
	}
	billedCost, isConvertible := priceCatalog.ConvertCost(record.GetDecimal(usage.BilledCost), rateQuery)
	estimatedCost, _ := priceCatalog.ConvertCost(record.GetDecimal(usage.EstimatedCost), rateQuery)
	dimensions := &ledger.UsageDimensions{
		Model:            rateQuery.Model,
		HasBilledCost:    isConvertible && record.HasField(usage.BilledCost),
		HasEstimatedCost: isConvertible && record.HasField(usage.EstimatedCost),
	}
	return new(
		ledger.NewDailyUsage(0, 0, record.GetCounts(), billedCost, estimatedCost),
	), dimensions, priceCatalog.GetRate(rateQuery)
}

// GetRequestCost returns the cost of record, and false if it is unpriced.
func GetRequestCost(record *usage.Record, priceCatalog *catalog.Catalog) (money.Amount, bool) {
	var totals ledger.Totals
	totals.AddDailyUsage(convertRecordToUsage(record, priceCatalog))
	return totals.Cost.Priced, totals.Cost.UnpricedCount == 0
}

// NewRequestRow returns the priced row for record. The row retains references to the record's strings.
func NewRequestRow(record *usage.Record, priceCatalog *catalog.Catalog) RequestRow {
	cost, isPriced := GetRequestCost(record, priceCatalog)
	return RequestRow{
		Time: time.UnixMicro(record.GetInt(usage.Timestamp)).UTC().Format(time.DateTime), ID: record.GetText(usage.ID),
		Customer:            cmp.Or(record.GetText(usage.CustomerID), record.GetText(usage.UserID)),
		Model:               record.GetText(usage.Model),
		Feature:             record.GetText(usage.Feature),
		UncachedInputTokens: record.GetInt(usage.UncachedInputTokens),
		CacheReadTokens:     record.GetInt(usage.CacheReadTokens),
		CacheWriteTokens:    record.GetInt(usage.CacheWriteTokens) + record.GetInt(usage.CacheWriteLongTokens),
		OutputTokens:        record.GetInt(usage.OutputTokens), Cost: money.NewOptionalIf(isPriced, cost),
	}
}

// RequestExplanation holds a request and its itemised cost.
type RequestExplanation struct {
	*ChargesReport
	// Requests has multiple rows if a response was billed in parts or a short ID was reused.
	Requests []RequestRow `json:"requests"`
}

// ExplainRequest finds the requests with the given id and itemises their cost.
func ExplainRequest(ctx context.Context, snapshot *ledger.Snapshot, id string) (*RequestExplanation, error) {
	const maxRowCount = 1000
	if id == "" {
		return nil, usererror.Newf("name the request to explain by its id")
	}
	var accumulator chargeAccumulator
	var rows []RequestRow
	err := snapshot.Store.Reader.Scan(ctx, query.RequestFilter{ID: id}, func(storedRecord *usage.Record) error {
		if len(rows) == maxRowCount {
			return usererror.Newf(
				"more than %d requests have the id %q; the charges report explains many at once",
				maxRowCount,
				id,
			)
		}
		record := storedRecord.Clone()
		accumulator.addUsage(convertRecordToUsage(&record, snapshot.Config.Catalog))
		rows = append(rows, NewRequestRow(&record, snapshot.Config.Catalog))
		return nil
	})
	if err == nil && len(rows) == 0 {
		return nil, usererror.Newf("no stored request has the id %q", id)
	}
	slices.SortStableFunc(rows, func(a, b RequestRow) int { return cmp.Compare(a.Time, b.Time) })
	report := accumulator.buildReport()
	report.TotalRowCount = len(report.Rows)
	return &RequestExplanation{ChargesReport: report, Requests: rows}, err
}
