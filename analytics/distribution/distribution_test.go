package distribution

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"tokenmargin/internal/money"
)

// generateCosts returns log-normal costs that use all 18 decimals. A third of them are 0, so that ranks tie.
func generateCosts(random *rand.Rand, count int) []money.Amount {
	costs := make([]money.Amount, count)
	for i := range costs {
		if random.IntN(3) > 0 {
			costs[i] = money.NewFromInt(int64(math.Exp(14+2*random.NormFloat64()))).MulRatio(1, 999_983)
		}
	}
	return costs
}

func sumCosts(costs []money.Amount) (sum money.Amount) {
	for _, cost := range costs {
		sum = sum.Add(cost)
	}
	return sum
}

func TestQueriesMatchSortedCosts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{1, 2, 9, 10, 11, 20, 21, 100, 101, 700, 5000} {
		costs := generateCosts(random, count)
		otherCosts := generateCosts(random, 30)
		parts := []Costs{
			{Paying: costs[:count/2], Free: otherCosts[:10]},
			{Paying: costs[count/2:], All: otherCosts[10:]},
		}
		percentiles, percentilesErr := QueryPercentiles(t.Context(), parts)
		topCosts, topCostsErr := QueryTopCosts(t.Context(), parts)
		if err := errors.Join(percentilesErr, topCostsErr); err != nil {
			t.Fatal(err)
		}
		for segment, values := range map[Segment][]money.Amount{Paying: costs, All: slices.Concat(costs, otherCosts)} {
			sorted := slices.SortedFunc(slices.Values(values), money.Amount.Cmp)
			getPercentile := func(percent int) money.Amount { return sorted[(percent*len(sorted)+99)/100-1] }
			expected := Percentiles{
				MonthCount: int64(len(sorted)),
				TotalCost:  sumCosts(sorted),
				P50:        getPercentile(50),
				P90:        getPercentile(90),
				P99:        getPercentile(99),
			}
			if percentiles[segment] != expected {
				t.Errorf("segment %d of %d costs: %v; expected %v", segment, count, percentiles[segment], expected)
			}
		}
		sorted := slices.SortedFunc(slices.Values(costs), money.Amount.Cmp)
		sumTop := func(percent int) money.Amount { return sumCosts(sorted[count-(percent*count+99)/100:]) }
		expected := TopCosts{
			CustomerCount: count,
			TotalCost:     sumCosts(sorted),
			Top1Percent:   sumTop(1),
			Top5Percent:   sumTop(5),
			Top10Percent:  sumTop(10),
		}
		if topCosts[Paying] != expected {
			t.Errorf("top of %d costs: %v; expected %v", count, topCosts[Paying], expected)
		}
	}
}

func TestQueriesAcceptNoCosts(t *testing.T) {
	percentiles, percentilesErr := QueryPercentiles(t.Context(), nil)
	topCosts, topCostsErr := QueryTopCosts(t.Context(), nil)
	histogram, histogramErr := QueryHistogram(t.Context(), nil)
	err := errors.Join(percentilesErr, topCostsErr, histogramErr)
	if err != nil || percentiles[All].MonthCount != 0 || topCosts[All].CustomerCount != 0 || histogram.Bins != nil {
		t.Errorf("%v, %v, %v, %v; expected zero values", percentiles, topCosts, histogram, err)
	}
}

func TestHistogramBinIncludesItsLowerBound(t *testing.T) {
	parse := money.MustParse
	histogram, err := QueryHistogram(t.Context(), []Costs{{
		Paying: {parse("0"), parse("1"), parse("1.58"), parse("10")},
		Free:   {parse("0"), parse("1.59"), parse("9.99")},
	}})
	if err != nil {
		t.Fatal(err)
	}
	// The bins start at 1, 1.585, 2.512, 3.981, 6.310 and 10.
	expected := [][2]int{{2, 0}, {0, 1}, {0, 0}, {0, 0}, {0, 1}, {1, 0}}
	var actual [][2]int
	for _, bin := range histogram.Bins {
		actual = append(actual, [2]int{bin.PayingCount, bin.FreeCount})
	}
	if !slices.Equal(actual, expected) || histogram.ZeroCostCount != 1 || histogram.Bins[0].LowerBound != 1 {
		t.Errorf("%+v; expected the counts %v and 1 paying month without cost", histogram, expected)
	}
}

func TestQueryReturnsContextError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := QueryPercentiles(ctx, []Costs{{Paying: {money.One}}}); !errors.Is(err, context.Canceled) {
		t.Errorf("error = %v; expected context.Canceled", err)
	}
}

// BenchmarkQueries uses the sizes of 50,000 customers over 6 months.
func BenchmarkQueries(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	monthCosts := []Costs{{Paying: generateCosts(random, 30_000), Free: generateCosts(random, 120_000)}}
	customerCosts := []Costs{{
		All:    generateCosts(random, 50_000),
		Paying: generateCosts(random, 7_000),
		Free:   generateCosts(random, 45_000),
	}}
	for name, runQuery := range map[string]func() error{
		"percentiles": func() error { _, err := QueryPercentiles(b.Context(), monthCosts); return err },
		"histogram":   func() error { _, err := QueryHistogram(b.Context(), monthCosts); return err },
		"top costs":   func() error { _, err := QueryTopCosts(b.Context(), customerCosts); return err },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := runQuery(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
