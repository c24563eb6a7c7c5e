package conversation

import "tokenmargin/internal/usage"

// promptFieldOrder is the order of token types within a prompt. A cache holds a prefix, so the order is reads,
// long-TTL writes, short-TTL writes, uncached input.
var promptFieldOrder = [...]usage.Field{
	usage.CacheReadTokens,
	usage.CacheWriteLongTokens,
	usage.CacheWriteTokens,
	usage.UncachedInputTokens,
}

// coreCounts holds a request's top-level counts, without subcounts such as audio tokens.
type coreCounts = [usage.CoreFieldCount]int64

// slicePrompt returns the counts by token type of the prompt range [offset, offset+tokenCount).
func slicePrompt(counts *coreCounts, offset, tokenCount int64) (rangeCounts coreCounts) {
	for _, field := range promptFieldOrder {
		skippedTokens := min(offset, counts[field])
		rangeCounts[field] = min(tokenCount, counts[field]-skippedTokens)
		offset -= skippedTokens
		tokenCount -= rangeCounts[field]
	}
	return rangeCounts
}

// removePromptRange removes the prompt range [offset, offset+tokenCount) from counts.
func removePromptRange(counts *coreCounts, offset, tokenCount int64) {
	removedCounts := slicePrompt(counts, offset, tokenCount)
	for _, field := range promptFieldOrder {
		counts[field] -= removedCounts[field]
	}
}

// mediaFields lists the media counts that are included in each prompt count.
var mediaFields = []struct {
	parentField usage.Field
	subfields   []usage.Field
}{
	{
		parentField: usage.UncachedInputTokens,
		subfields:   []usage.Field{usage.InputAudioTokens, usage.InputImageTokens, usage.InputVideoTokens},
	},
	{
		parentField: usage.CacheReadTokens,
		subfields:   []usage.Field{usage.CacheReadAudioTokens, usage.CacheReadImageTokens},
	},
}

// replaceCoreCounts returns counts with its core counts set to replacement. Logs do not record the position of media
// tokens in a prompt, so media counts are only clamped to their parentField.
func replaceCoreCounts(counts usage.Counts, replacement *coreCounts) usage.Counts {
	copy(counts[:], replacement[:])
	for _, media := range mediaFields {
		remainingTokens := counts[media.parentField]
		for _, field := range media.subfields {
			counts[field] = min(counts[field], remainingTokens)
			remainingTokens -= counts[field]
		}
	}
	return counts
}
