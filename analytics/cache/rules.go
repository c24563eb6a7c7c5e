package cache

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"tokenmargin/internal/pricing/catalog"
)

// CacheRules describes a model's prompt cache.
type CacheRules struct {
	// LongTTL is 0 if the model has only one TTL.
	ShortTTL, LongTTL time.Duration
	// MinTokens is the minimum cacheable prompt length.
	MinTokens int64
	// IsAutomatic is true if caching needs no request parameter and writes have no surcharge.
	IsAutomatic bool
	// Assumption describes behaviour that the vendor does not guarantee, or is empty.
	Assumption string
}

const (
	fiveMinutes       = 5 * time.Minute
	oneDay            = 24 * time.Hour
	fullDayAssumption = "that a prefix is kept for all of the 24 hours, which is a maximum"
)

// vendorRules is matched against the catalog model name with dots replaced by dashes; the first match wins.
// docs/cache.md cites the source of each row. Where versions of a source differ on MinTokens, the latest is used.
var vendorRules = []struct {
	modelPattern *regexp.Regexp
	CacheRules
}{
	// Anthropic, "Prompt caching".
	{
		modelPattern: regexp.MustCompile(`claude-(opus-4-[56]|haiku-4-5)`),
		ShortTTL:     fiveMinutes, LongTTL: time.Hour, MinTokens: 4096,
	},
	{
		modelPattern: regexp.MustCompile(`claude-(opus-4-7|3-(5-)?haiku)`),
		ShortTTL:     fiveMinutes, LongTTL: time.Hour, MinTokens: 2048,
	},
	{
		modelPattern: regexp.MustCompile(`claude-(opus-5|fable-5|mythos-5|(sonnet|haiku)-5-5)`),
		ShortTTL:     fiveMinutes, LongTTL: time.Hour, MinTokens: 512,
	},
	{
		modelPattern: regexp.MustCompile(`claude-(3|(opus|sonnet)-4|sonnet-5)`),
		ShortTTL:     fiveMinutes, LongTTL: time.Hour, MinTokens: 1024,
	},
	// OpenAI, "Prompt caching", and the Azure page with the same title.
	{
		modelPattern: regexp.MustCompile(`gpt-(5-6|6)`),
		ShortTTL:     30 * time.Minute,
		LongTTL:      12 * time.Hour,
		MinTokens:    1024,
		Assumption:   "that your endpoint offers the 12-hour lifetime",
	},
	{
		modelPattern: regexp.MustCompile(`gpt-5-5`),
		ShortTTL:     oneDay, MinTokens: 1024, Assumption: fullDayAssumption,
	},
	{
		modelPattern: regexp.MustCompile(`gpt-(4-1|5|5-[124]|5(-[13])?-codex.*|5-1-chat.*)$`),
		ShortTTL:     fiveMinutes,
		LongTTL:      oneDay,
		MinTokens:    1024,
		Assumption:   fullDayAssumption,
	},
	{
		modelPattern: regexp.MustCompile(`gpt-(4o|4-1|5)|^o[134]\b`),
		ShortTTL:     fiveMinutes, MinTokens: 1024,
	},
	// Google, "Context caching": the implicit cache. The explicit cache is billed per hour of storage, which logs do
	// not record.
	{
		modelPattern: regexp.MustCompile(`gemini-2-5`),
		ShortTTL:     fiveMinutes, MinTokens: 2048, Assumption: "a lifetime of 5 minutes",
	},
	{
		modelPattern: regexp.MustCompile(`gemini-3-flash`),
		ShortTTL:     fiveMinutes, MinTokens: 1024, Assumption: "a lifetime of 5 minutes",
	},
	{
		modelPattern: regexp.MustCompile(`gemini-3`),
		ShortTTL:     fiveMinutes, MinTokens: 4096, Assumption: "a lifetime of 5 minutes",
	},
}

// GetCacheRules returns the cache rules of rate's model. The cache write prices in rate determine IsAutomatic and
// whether LongTTL applies.
func GetCacheRules(rate *catalog.Rate) CacheRules {
	rules := CacheRules{
		ShortTTL:   fiveMinutes,
		LongTTL:    time.Hour,
		MinTokens:  1024,
		Assumption: "the lifetimes and the minimum of 1,024 tokens",
	}
	modelName := strings.ReplaceAll(strings.ToLower(rate.Model), ".", "-")
	for _, vendor := range vendorRules {
		if vendor.modelPattern.MatchString(modelName) {
			rules = vendor.CacheRules
			break
		}
	}
	rules.IsAutomatic = !rate.GetComponentRate(catalog.ComponentInput).
		Less(rate.GetComponentRate(catalog.ComponentCacheWrite))
	// A long TTL without a higher write price is kept only for the vendor-documented 24-hour TTL.
	if rules.LongTTL != oneDay &&
		!rate.GetComponentRate(catalog.ComponentCacheWrite).
			Less(rate.GetComponentRate(catalog.ComponentCacheWriteLong)) {
		rules.LongTTL = 0
	}
	return rules
}

// Policy is a prompt cache configuration.
type Policy int

// Values of Policy, in ascending order of TTL.
const (
	NoCache Policy = iota
	ShortTTL
	LongTTL
	policyCount
)

func (p Policy) String() string { return [...]string{"none", "short", "long"}[p] }

// DescribePolicy returns a label such as "5-minute cache".
func (r CacheRules) DescribePolicy(policy Policy) string {
	switch ttl := r.getTTL(policy); {
	case policy == NoCache:
		return "no cache"
	case ttl < time.Hour:
		return fmt.Sprintf("%.0f-minute cache", ttl.Minutes())
	default:
		return fmt.Sprintf("%.0f-hour cache", ttl.Hours())
	}
}

func (r CacheRules) getTTL(policy Policy) time.Duration {
	return [...]time.Duration{0, r.ShortTTL, max(r.ShortTTL, r.LongTTL)}[policy]
}
