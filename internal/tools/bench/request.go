//go:build linux

package main

import (
	"time"

	"tokenmargin/internal/usage"
)

// usageRequest is a generated record with only the basic fields, in the form that encoders and database drivers
// accept.
type usageRequest struct {
	ID                  string    `json:"id,omitempty" parquet:"id"`
	Timestamp           time.Time `json:"timestamp" parquet:"timestamp,timestamp(microsecond)"`
	CustomerID          string    `json:"customer_id,omitempty" parquet:"customer_id,dict"`
	UserID              string    `json:"user_id,omitempty" parquet:"user_id,dict"`
	Provider            string    `json:"provider" parquet:"provider,dict"`
	Model               string    `json:"model" parquet:"model,dict"`
	ServiceTier         string    `json:"service_tier,omitempty" parquet:"service_tier,dict"`
	Feature             string    `json:"feature" parquet:"feature,dict"`
	UncachedInputTokens int32     `json:"uncached_input_tokens" parquet:"uncached_input_tokens"`
	CacheReadTokens     int32     `json:"cache_read_tokens,omitempty" parquet:"cache_read_tokens"`
	CacheWriteTokens    int32     `json:"cache_write_tokens,omitempty" parquet:"cache_write_tokens"`
	OutputTokens        int32     `json:"output_tokens" parquet:"output_tokens"`
	WebSearchCount      int32     `json:"web_searches,omitempty" parquet:"web_searches"`
}

func newUsageRequest(record *usage.Record) usageRequest {
	getCount := func(field usage.Field) int32 { return int32(record.GetInt(field)) }
	return usageRequest{
		ID:                  record.GetText(usage.ID),
		Timestamp:           time.UnixMicro(record.GetInt(usage.Timestamp)).UTC(),
		CustomerID:          record.GetText(usage.CustomerID),
		UserID:              record.GetText(usage.UserID),
		Provider:            record.GetText(usage.Provider),
		Model:               record.GetText(usage.Model),
		ServiceTier:         record.GetText(usage.ServiceTier),
		Feature:             record.GetText(usage.Feature),
		UncachedInputTokens: getCount(usage.UncachedInputTokens),
		CacheReadTokens:     getCount(usage.CacheReadTokens),
		CacheWriteTokens:    getCount(usage.CacheWriteTokens),
		OutputTokens:        getCount(usage.OutputTokens),
		WebSearchCount:      getCount(usage.WebSearches),
	}
}

func (r *usageRequest) getPromptTokens() int32 {
	return r.UncachedInputTokens + r.CacheReadTokens + r.CacheWriteTokens
}

// usageTotals holds the sums that must match in every engine.
type usageTotals struct {
	RequestCount        int64 `json:"requests"`
	UncachedInputTokens int64 `json:"uncached_input_tokens"`
	CacheReadTokens     int64 `json:"cache_read_tokens"`
	CacheWriteTokens    int64 `json:"cache_write_tokens"`
	OutputTokens        int64 `json:"output_tokens"`
}

func (r *usageRequest) getTotals() usageTotals {
	return usageTotals{
		RequestCount:        1,
		UncachedInputTokens: int64(r.UncachedInputTokens),
		CacheReadTokens:     int64(r.CacheReadTokens),
		CacheWriteTokens:    int64(r.CacheWriteTokens),
		OutputTokens:        int64(r.OutputTokens),
	}
}

func (t usageTotals) addTotals(other usageTotals) usageTotals {
	return usageTotals{
		RequestCount:        t.RequestCount + other.RequestCount,
		UncachedInputTokens: t.UncachedInputTokens + other.UncachedInputTokens,
		CacheReadTokens:     t.CacheReadTokens + other.CacheReadTokens,
		CacheWriteTokens:    t.CacheWriteTokens + other.CacheWriteTokens,
		OutputTokens:        t.OutputTokens + other.OutputTokens,
	}
}
