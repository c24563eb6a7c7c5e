// Package distribution computes how request cost is distributed over customers. The ledger prices the costs, and
// DuckDB ranks and groups them.
package distribution

import (
	"context"
	"math"

	"tokenmargin/internal/money"
	"tokenmargin/sql"
)

// Segment is a group of customers or customer-months.
type Segment uint8

// The segments. The queries in sql/cost_*.sql depend on the value of All.
const (
	All Segment = iota
	Paying
	Free
	SegmentCount
)

// Costs holds costs by segment. Each query takes a list of them, so that every worker can fill its own.
type Costs [SegmentCount][]money.Amount

// Percentiles describes the costs of one segment's customer-months.
type Percentiles struct {
	MonthCount               int64
	TotalCost, P50, P90, P99 money.Amount
}

// QueryPercentiles returns the nearest-rank percentiles of monthCosts. The result for All covers every segment, so
// monthCosts has under All only the months that are in no other.
func QueryPercentiles(ctx context.Context, monthCosts []Costs) (results [SegmentCount]Percentiles, err error) {
	rows, err := queryCosts(ctx, "customer_months", monthCosts, sql.RenderQuery("cost_distribution", nil))
	for _, row := range rows {
		results[row[0].ToInt64()] = Percentiles{
			MonthCount: row[1].ToInt64(),
			TotalCost:  row[2],
			P50:        row[3],
			P90:        row[4],
			P99:        row[5],
		}
	}
	return results, err
}

// TopCosts holds the cost of one segment's costliest 1%, 5% and 10% of customers. Each count is rounded up.
type TopCosts struct {
	CustomerCount                                     int
	TotalCost, Top1Percent, Top5Percent, Top10Percent money.Amount
}

// QueryTopCosts ranks each segment of customerCosts separately.
func QueryTopCosts(ctx context.Context, customerCosts []Costs) (results [SegmentCount]TopCosts, err error) {
	rows, err := queryCosts(ctx, "customers", customerCosts, sql.RenderQuery("cost_top_shares", nil))
	for _, row := range rows {
		results[row[0].ToInt64()] = TopCosts{
			CustomerCount: int(row[1].ToInt64()),
			TotalCost:     row[2],
			Top1Percent:   row[3],
			Top5Percent:   row[4],
			Top10Percent:  row[5],
		}
	}
	return results, err
}

// histogramScale holds the parameters of sql/cost_histogram.sql.
type histogramScale struct{ MinDecade, BinsPerDecade, BinCount int }

// scale covers costs from 10^-4 to 10^8.
var scale = histogramScale{MinDecade: -4, BinsPerDecade: 5, BinCount: 60}

func (s histogramScale) getLowerBound(binIndex int) float64 {
	return math.Pow(10, float64(s.MinDecade)+float64(binIndex)/float64(s.BinsPerDecade))
}

// Bin counts the customer-months whose request cost is in [LowerBound, UpperBound).
type Bin struct {
	LowerBound, UpperBound float64
	PayingCount, FreeCount int
}

// Histogram is a histogram of cost per customer-month, on a log scale.
type Histogram struct {
	// Bins runs from the first bin that is not empty to the last.
	Bins []Bin
	// ZeroCostCount counts paying customer-months with zero cost, which a log scale cannot represent.
	ZeroCostCount int
}

// QueryHistogram counts the segments Paying and Free of monthCosts.
func QueryHistogram(ctx context.Context, monthCosts []Costs) (histogram Histogram, err error) {
	rows, err := queryCosts(ctx, "customer_months", monthCosts, sql.RenderQuery("cost_histogram", scale))
	countsByBin := make([][SegmentCount]int, scale.BinCount)
	firstBin := scale.BinCount
	lastBin := -1
	for _, row := range rows {
		segment := Segment(row[0].ToInt64())
		monthCount := int(row[2].ToInt64())
		if row[1].IsNegative() {
			if segment == Paying {
				histogram.ZeroCostCount = monthCount
			}
			continue
		}
		binIndex := int(row[1].ToInt64())
		countsByBin[binIndex][segment] = monthCount
		firstBin = min(firstBin, binIndex)
		lastBin = max(lastBin, binIndex)
	}
	for binIndex := firstBin; binIndex <= lastBin; binIndex++ {
		histogram.Bins = append(histogram.Bins, Bin{
			LowerBound:  scale.getLowerBound(binIndex),
			UpperBound:  scale.getLowerBound(binIndex + 1),
			PayingCount: countsByBin[binIndex][Paying],
			FreeCount:   countsByBin[binIndex][Free],
		})
	}
	return histogram, err
}
