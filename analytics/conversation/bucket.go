package conversation

import (
	"fmt"
	"math"
)

// bucketUpperBounds holds the last turn number of each report row.
var bucketUpperBounds = [...]int32{
	1,
	2,
	3,
	4,
	5,
	6,
	7,
	8,
	9,
	10,
	11,
	12,
	13,
	14,
	15,
	16,
	17,
	18,
	19,
	20,
	30,
	50,
	100,
	200,
	500,
	math.MaxInt32,
}

// SingleTurnBucketCount is the number of leading buckets that hold exactly one turn number.
const SingleTurnBucketCount = 20

func getBucketIndex(turn int32) int {
	bucketIndex := int(min(turn, SingleTurnBucketCount)) - 1
	for bucketUpperBounds[bucketIndex] < turn {
		bucketIndex++
	}
	return bucketIndex
}

// coarseUpperBounds is a subset of bucketUpperBounds that gives few enough rows for a chart.
var coarseUpperBounds = []int32{1, 2, 5, 10, 20, 50, 100, math.MaxInt32}

// buildBucketRows merges the per-bucket groups into rows that end at upperBounds.
func buildBucketRows(groups *[len(bucketUpperBounds)]conversationGroup, upperBounds []int32) (rows []Row) {
	firstTurn := int32(1)
	for _, lastTurn := range upperBounds {
		var rowTotals conversationGroup
		for _, group := range groups[getBucketIndex(firstTurn) : getBucketIndex(lastTurn)+1] {
			rowTotals.mergeGroup(&group)
		}
		if rowTotals != (conversationGroup{}) {
			rows = append(rows, Row{Key: formatTurnRange(firstTurn, lastTurn), Metrics: rowTotals.computeMetrics()})
		}
		firstTurn = lastTurn + 1
	}
	return rows
}

func formatTurnRange(firstTurn, lastTurn int32) string {
	switch lastTurn {
	case firstTurn:
		return fmt.Sprint(firstTurn)
	case math.MaxInt32:
		return fmt.Sprintf("%d or more", firstTurn)
	}
	return fmt.Sprintf("%d to %d", firstTurn, lastTurn)
}
