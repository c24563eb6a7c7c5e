package latency

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPercentilesMatchSortedValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, valueCount := range []int{1, 2, 19, 20, 21, 1000, 30_000} {
		var histograms [2]Histogram
		values := make([]int32, valueCount)
		for i := range values {
			values[i] = random.Int32N([]int32{3, 5000, 2 * pagedValueLimit, math.MaxInt32}[i%4])
			histograms[random.IntN(2)].AddValue(values[i])
		}
		slices.Sort(values)
		mergedDistribution := append(histograms[0].BuildDistribution(), histograms[1].BuildDistribution()...)
		for _, percentile := range []int{5, 50, 95, 100} {
			expected := values[int(math.Ceil(float64(percentile*valueCount)/100))-1]
			if actual := mergedDistribution.GetPercentile(int64(percentile)); float64(actual) != float64(expected) {
				t.Errorf("p%d of %d values is %v; expected %d", percentile, valueCount, actual, expected)
			}
		}
	}
	if actual := new(Histogram).BuildDistribution().GetPercentile(50); !math.IsNaN(float64(actual)) {
		t.Errorf("the median of nothing is %v", actual)
	}
}
