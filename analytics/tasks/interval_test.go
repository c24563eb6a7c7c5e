package tasks

import (
	"math"
	"math/rand/v2"
	"testing"

	"tokenmargin/analytics/latency"
	"tokenmargin/internal/money"
)

// taskPopulation has log-normal costs and latencies. A failed task costs twice as much, and 10% of tasks have 2
// minutes of review.
type taskPopulation struct{ medianCost, passRate, medianMillis float64 }

const logNormalSigma = 0.8

var testReviewRate = money.NewOptional(money.NewFromInt(30))

func (p taskPopulation) computeTrueValues() [3]float64 {
	const z95 = 1.6448536269514722
	meanCost := p.medianCost*math.Exp(logNormalSigma*logNormalSigma/2)*(2-p.passRate) + 0.1*2*30/60
	return [3]float64{meanCost / p.passRate, p.passRate, p.medianMillis * math.Exp(z95*logNormalSigma)}
}

func (p taskPopulation) drawSample(random *rand.Rand, sampleSize int) comparisonMetrics {
	var totals taskTotals
	var histogram latency.Histogram
	for range sampleSize {
		task := taskState{flags: flagHasOutcome | flagPassed, requestCount: 1}
		taskCost := p.medianCost * math.Exp(logNormalSigma*random.NormFloat64())
		if random.Float64() >= p.passRate {
			task.flags = flagHasOutcome
			taskCost = 2 * taskCost
		}
		var extras taskExtras
		if random.IntN(10) == 0 {
			extras.reviewMinutes = money.NewFromInt(2)
		}
		task.cost = money.One.MulRatio(int64(taskCost*1e6), 1e6)
		totals.addTask(&task, &extras)
		histogram.AddValue(int32(p.medianMillis * math.Exp(logNormalSigma*random.NormFloat64())))
	}
	totals.latencies = histogram.BuildDistribution()
	return totals.computeComparisonMetrics(testReviewRate)
}

func TestConfidenceIntervalsCoverTrueValues(t *testing.T) {
	const trialCount = 2000 // 2000 trials measure a coverage of 95% to within about 1 percentage point.
	populationA := taskPopulation{0.5, 0.85, 2000}
	populationB := taskPopulation{0.3, 0.6, 3000}
	random := rand.New(rand.NewPCG(8, 8))
	for _, sampleSize := range []int{30, 100, 400} {
		var coveredCounts, intervalCounts [2][3]float64
		for range trialCount {
			sampleA := populationA.drawSample(random, sampleSize)
			for caseIndex, metrics := range []comparisonMetrics{
				sampleA,
				populationB.drawSample(random, sampleSize).subtractMetrics(sampleA),
			} {
				for i, estimate := range []intervalEstimate{metrics.cost, metrics.passRate, metrics.p95Millis} {
					trueValue := [2]float64{
						populationA.computeTrueValues()[i],
						populationB.computeTrueValues()[i] - populationA.computeTrueValues()[i],
					}[caseIndex]
					if estimate.hasInterval() {
						intervalCounts[caseIndex][i]++
					}
					if estimate.lowerBound <= trueValue && trueValue <= estimate.upperBound {
						coveredCounts[caseIndex][i]++
					}
				}
			}
		}
		for caseIndex, caseName := range []string{"one side", "the difference"} {
			for i, metricName := range []string{"cost", "pass rate", "p95"} {
				coverage := coveredCounts[caseIndex][i] / intervalCounts[caseIndex][i]
				t.Logf("%d tasks, %s of %s: %.3f", sampleSize, metricName, caseName, coverage)
				isSampleTooSmall := metricName == "p95" &&
					sampleSize < 72
				if isSampleTooSmall != (intervalCounts[caseIndex][i] == 0) || coverage < 0.925 ||
					coverage > 0.995 {
					t.Errorf(
						"%d tasks: %s of %s is covered in %v of %v intervals",
						sampleSize,
						metricName,
						caseName,
						coveredCounts[caseIndex][i],
						intervalCounts[caseIndex][i],
					)
				}
			}
		}
	}
}

func TestP95IntervalRequires72Values(t *testing.T) {
	var histogram latency.Histogram
	for value := range int32(71) {
		histogram.AddValue(value + 1)
	}
	if estimate := estimateP95(histogram.BuildDistribution()); estimate.hasInterval() { // 0.95^71 = 0.0262
		t.Errorf("71 values give %v", estimate)
	}
	histogram.AddValue(72)
	if estimate := estimateP95(histogram.BuildDistribution()); estimate.upperBound != 72 { // 0.95^72 = 0.0249
		t.Errorf("72 values give %v", estimate)
	}
}
