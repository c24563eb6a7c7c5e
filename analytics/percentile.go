package analytics

// GetNearestRankIndex returns the zero-based index of the nearest-rank percentile: ⌈percent × valueCount / 100⌉ − 1.
func GetNearestRankIndex(percent, valueCount int) int { return max(0, (percent*valueCount+99)/100-1) }
