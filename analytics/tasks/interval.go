package tasks

import (
	"math"

	"tokenmargin/analytics/latency"
	"tokenmargin/internal/money"
)

const (
	// zScore is the 97.5th percentile of the standard normal distribution.
	zScore          = 1.959963984540054
	tailProbability = 0.025
	// Below these sample sizes, the mean of skewed costs is not approximately normal.
	minOutcomeCount, minPassedCount = 30, 10
)

// intervalEstimate is a value with its 95% confidence interval. Unknown fields are NaN.
type intervalEstimate struct{ value, lowerBound, upperBound float64 }

func newPointEstimate(value float64) intervalEstimate {
	return intervalEstimate{value: value, lowerBound: math.NaN(), upperBound: math.NaN()}
}

func (e intervalEstimate) hasInterval() bool { return !math.IsNaN(e.lowerBound + e.upperBound) }

// subtractEstimate returns the difference of two independent estimates, using the method of variance estimates
// recovery (MOVER), which preserves interval asymmetry.
func (e intervalEstimate) subtractEstimate(other intervalEstimate) intervalEstimate {
	difference := e.value - other.value
	return intervalEstimate{
		value:      difference,
		lowerBound: difference - math.Hypot(e.value-e.lowerBound, other.upperBound-other.value),
		upperBound: difference + math.Hypot(e.upperBound-e.value, other.value-other.lowerBound),
	}
}

// estimatePassRate returns the pass rate with its Wilson score interval.
func (t *taskTotals) estimatePassRate() intervalEstimate {
	sampleSize := float64(t.outcomeCount)
	proportion := float64(t.passedCount) / sampleSize
	centre := proportion + zScore*zScore/(2*sampleSize)
	halfWidth := zScore * math.Sqrt(proportion*(1-proportion)/sampleSize+zScore*zScore/(4*sampleSize*sampleSize))
	return intervalEstimate{
		value:      proportion,
		lowerBound: max(0, (centre-halfWidth)/(1+zScore*zScore/sampleSize)),
		upperBound: min(1, (centre+halfWidth)/(1+zScore*zScore/sampleSize)),
	}
}

// estimateCostPerPass returns a ratio of two means. The interval uses the delta method on the logarithm, because costs
// are skewed and non-negative.
func (t *taskTotals) estimateCostPerPass(hourlyReviewRate money.Optional) intervalEstimate {
	exactCost := t.costsWithOutcome.computeCostPerTask(hourlyReviewRate, t.passedCount)
	if !exactCost.Known {
		return newPointEstimate(math.NaN())
	}
	ratio := exactCost.Amount.ToFloat64()
	totalCost := t.costsWithOutcome.computeTotalCost(hourlyReviewRate).ToFloat64()
	if t.outcomeCount < minOutcomeCount || t.passedCount < minPassedCount || totalCost <= 0 {
		return newPointEstimate(ratio)
	}
	sampleSize := float64(t.outcomeCount)
	reviewCostPerMinute := hourlyReviewRate.Amount.ToFloat64() / 60
	sumOfSquares := t.costSumOfSquares + 2*reviewCostPerMinute*t.costMinuteProductSum + reviewCostPerMinute*reviewCostPerMinute*t.minuteSumOfSquares
	// The sum over tasks of (cost − ratio × passed)².
	residualSumOfSquares := max(
		0,
		sumOfSquares-2*ratio*t.passedCosts.computeTotalCost(hourlyReviewRate).
			ToFloat64()+
			ratio*ratio*float64(t.passedCount),
	)
	// Add one pseudo-failure, or a sample of passes with equal cost would have zero variance.
	residualSumOfSquares += ratio * ratio
	factor := math.Exp(
		computeTCriticalValue(sampleSize-1) * math.Sqrt(residualSumOfSquares*sampleSize/(sampleSize-1)) / totalCost,
	)
	return intervalEstimate{value: ratio, lowerBound: ratio / factor, upperBound: ratio * factor}
}

// computeTCriticalValue approximates the 97.5th percentile of Student's t distribution. The series is accurate to
// three decimals for degreesOfFreedom >= 29.
func computeTCriticalValue(degreesOfFreedom float64) float64 {
	return zScore + (zScore*zScore*zScore+zScore)/(4*degreesOfFreedom) + (5*math.Pow(zScore, 5)+16*zScore*zScore*zScore+3*zScore)/(96*degreesOfFreedom*degreesOfFreedom)
}

// estimateP95 returns the p95 with a distribution-free interval between two order statistics: the number of values
// below the true p95 is binomial. With fewer than 72 values there is no interval, because the maximum is below the
// true p95 with a probability above tailProbability.
func estimateP95(distribution latency.Distribution) intervalEstimate {
	const quantile = 0.95
	valueCount := distribution.CountValues()
	sampleSize := float64(valueCount)
	computeLogFactorial := func(k float64) float64 { value, _ := math.Lgamma(k + 1); return value }
	var lowerRank, upperRank int64
	// Start 10 standard deviations below the mean; lower counts have negligible probability.
	k := max(0, math.Floor(sampleSize*quantile-10*math.Sqrt(sampleSize*quantile*(1-quantile))-10))
	cumulativeProbability := 0.0
	for ; k <= sampleSize && cumulativeProbability < 1-tailProbability; k++ {
		cumulativeProbability += math.Exp(
			computeLogFactorial(sampleSize) - computeLogFactorial(k) - computeLogFactorial(sampleSize-k) + k*math.Log(
				quantile,
			) + (sampleSize-k)*math.Log(1-quantile),
		)
		upperRank = int64(k) + 1
		if cumulativeProbability <= tailProbability {
			lowerRank = upperRank
		}
	}
	value := float64(distribution.GetPercentile(95))
	if upperRank > valueCount {
		return newPointEstimate(value)
	}
	return intervalEstimate{
		value:      value,
		lowerBound: float64(distribution.GetValueAtRank(lowerRank)),
		upperBound: float64(distribution.GetValueAtRank(upperRank)),
	}
}
