package levers

import (
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// amountVector holds one money.Amount per usage field: a fractional count or a unit price.
type amountVector [usage.QuantityCount]money.Amount

var (
	// disjointPromptFields lists the four counts that sum to the prompt tokens.
	disjointPromptFields = [...]usage.Field{
		usage.UncachedInputTokens,
		usage.CacheReadTokens,
		usage.CacheWriteTokens,
		usage.CacheWriteLongTokens,
	}
	tokenFields  = append(disjointPromptFields[:], usage.OutputTokens)
	promptFields = append(
		disjointPromptFields[:],
		usage.InputAudioTokens,
		usage.InputImageTokens,
		usage.InputVideoTokens,
		usage.CacheReadAudioTokens,
		usage.CacheReadImageTokens,
	)
	outputFields = []usage.Field{
		usage.OutputTokens,
		usage.ReasoningTokens,
		usage.OutputAudioTokens,
		usage.OutputImageTokens,
	}
)

func (v amountVector) multiplyBy(share money.Amount) amountVector {
	for field := range v {
		if !v[field].IsZero() {
			v[field] = v[field].Mul(share)
		}
	}
	return v
}

func (v *amountVector) addVector(other *amountVector) {
	for field := range v {
		v[field] = v[field].Add(other[field])
	}
}

// scaleFields multiplies fields by numerator/denominator.
func (v *amountVector) scaleFields(fields []usage.Field, numerator, denominator money.Amount) {
	for _, field := range fields {
		if numerator != denominator && denominator.IsPositive() && !v[field].IsZero() {
			v[field] = v[field].MulDiv(numerator, denominator)
		}
	}
}

func (v *amountVector) sumTokens() (sum money.Amount) {
	for _, field := range tokenFields {
		sum = sum.Add(v[field])
	}
	return sum
}

// computeDotProduct returns the dot product with counts. It is exact, so the result for summed counts equals the sum
// of the results.
func (v *amountVector) computeDotProduct(counts *usage.Counts) (sum money.Amount) {
	for field := range counts {
		if count := counts[field]; count != 0 {
			sum = sum.Add(v[field].MulInt(count))
		}
	}
	return sum
}

// tokenProfile describes traffic by its prompt mix and by its prompt and output size relative to the logs.
type tokenProfile struct {
	promptRatio, outputRatio money.Amount
	// promptShares holds the share of each of disjointPromptFields.
	promptShares [len(disjointPromptFields)]money.Amount
}

func newTokenProfile(counts, loggedCounts *usage.Counts) *tokenProfile {
	computeRatio := func(numerator, denominator int64) money.Amount {
		if denominator == 0 {
			return money.One
		}
		return money.One.MulRatio(numerator, denominator)
	}
	profile := &tokenProfile{
		promptRatio: computeRatio(counts.GetPromptTokens(), loggedCounts.GetPromptTokens()),
		outputRatio: computeRatio(counts[usage.OutputTokens], loggedCounts[usage.OutputTokens]),
	}
	for i, field := range disjointPromptFields {
		profile.promptShares[i] = money.One.MulRatio(counts[field], max(1, counts.GetPromptTokens()))
	}
	return profile
}

func (p *tokenProfile) getHitRate() money.Amount { return p.promptShares[1] }

// applyProfileChange adjusts part of a group's traffic when the group changes from source to target. Prompt fields
// whose share falls release tokens proportionally, and fields whose share rises divide them. The parts therefore sum
// to target, and each customer's own mix is still reflected.
func (v *amountVector) applyProfileChange(source, target *tokenProfile) {
	var releasedTokens, totalShareIncrease money.Amount
	for i, field := range disjointPromptFields {
		if target.promptShares[i].Less(source.promptShares[i]) {
			retainedTokens := v[field].MulDiv(target.promptShares[i], source.promptShares[i])
			releasedTokens = releasedTokens.Add(v[field].Sub(retainedTokens))
			v[field] = retainedTokens
		} else {
			totalShareIncrease = totalShareIncrease.Add(target.promptShares[i].Sub(source.promptShares[i]))
		}
	}
	for i, field := range disjointPromptFields {
		if source.promptShares[i].Less(target.promptShares[i]) {
			v[field] = v[field].Add(
				releasedTokens.MulDiv(target.promptShares[i].Sub(source.promptShares[i]), totalShareIncrease),
			)
		}
	}
	v.scaleFields(promptFields, target.promptRatio, source.promptRatio)
	v.scaleFields(outputFields, target.outputRatio, source.outputRatio)
}
