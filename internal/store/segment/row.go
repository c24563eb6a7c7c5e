package segment

import (
	"reflect"
	"strings"

	"tokenmargin/internal/usage"
)

// parquetRow is the Parquet schema of stored usage, with one field per usage.Field. Nullable numbers are pointers;
// otherwise parquet-go would store 0 as null.
type parquetRow struct {
	Requests             int64     `parquet:"requests,delta"`
	UncachedInputTokens  int64     `parquet:"uncached_input_tokens,delta"`
	CacheReadTokens      int64     `parquet:"cache_read_tokens,delta"`
	CacheWriteTokens     int64     `parquet:"cache_write_tokens,delta"`
	CacheWriteLongTokens int64     `parquet:"cache_write_long_tokens,delta"`
	OutputTokens         int64     `parquet:"output_tokens,delta"`
	ReasoningTokens      int64     `parquet:"reasoning_tokens,delta"`
	InputAudioTokens     int64     `parquet:"input_audio_tokens,delta"`
	InputImageTokens     int64     `parquet:"input_image_tokens,delta"`
	InputVideoTokens     int64     `parquet:"input_video_tokens,delta"`
	CacheReadAudioTokens int64     `parquet:"cache_read_audio_tokens,delta"`
	CacheReadImageTokens int64     `parquet:"cache_read_image_tokens,delta"`
	OutputAudioTokens    int64     `parquet:"output_audio_tokens,delta"`
	OutputImageTokens    int64     `parquet:"output_image_tokens,delta"`
	WebSearches          int64     `parquet:"web_searches,delta"`
	FileSearches         int64     `parquet:"file_searches,delta"`
	Timestamp            int64     `parquet:"timestamp,timestamp(microsecond),delta"`
	LatencyMillis        *int64    `parquet:"latency_ms,optional"`
	TTFTMillis           *int64    `parquet:"ttft_ms,optional"`
	TaskPassed           *bool     `parquet:"task_passed,optional"`
	TimeAssumed          *bool     `parquet:"time_assumed,optional"`
	SumPromptTokens      *int64    `parquet:"sum_prompt_tokens,optional"`
	Part                 *int64    `parquet:"response_part,optional"`
	OtherPartsTokens     *int64    `parquet:"other_parts_tokens,optional"`
	IDFromResponse       *bool     `parquet:"id_from_response,optional"`
	Merged               *bool     `parquet:"merged,optional"`
	BilledCost           *[16]byte `parquet:"billed_cost,optional,decimal(18:38)"`
	EstimatedCost        *[16]byte `parquet:"estimated_cost,optional,decimal(18:38)"`
	ReviewMinutes        *[16]byte `parquet:"review_minutes,optional,decimal(18:38)"`
	ID                   string    `parquet:"id,optional,delta"`
	CustomerID           string    `parquet:"customer_id,optional,dict"`
	UserID               string    `parquet:"user_id,optional,delta"`
	TeamID               string    `parquet:"team_id,optional,dict"`
	APIKeyID             string    `parquet:"api_key_id,optional,dict"`
	Provider             string    `parquet:"provider,optional,dict"`
	Model                string    `parquet:"model,dict"`
	ServiceTier          string    `parquet:"service_tier,optional,dict"`
	Region               string    `parquet:"region,optional,dict"`
	Source               string    `parquet:"source,optional,dict"`
	Feature              string    `parquet:"feature,optional,dict"`
	ConversationID       string    `parquet:"conversation_id,optional,delta"`
	TaskID               string    `parquet:"task_id,optional,delta"`
	PrefixID             string    `parquet:"prefix_id,optional,dict"`
	Variant              string    `parquet:"variant,optional,dict"`
	ClientID             string    `parquet:"client_id,optional,delta"`
	Tags                 string    `parquet:"tags,optional,dict"`
	Status               string    `parquet:"status,optional,dict"`
	Attempt              string    `parquet:"attempt,optional,dict"`
	RequestedTier        string    `parquet:"requested_tier,optional,dict"`
	Erased               string    `parquet:"erased_fingerprint,optional"`
	BatchKey             string    `parquet:"batch_key,optional,delta"`
	Span                 string    `parquet:"span_links,optional,delta"`
}

// rowFields maps each usage.Field to its struct field in parquetRow.
var rowFields = func() (fields [usage.FieldCount]reflect.StructField) {
	for field := range reflect.TypeFor[parquetRow]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("parquet"), ",")
		f, isKnown := usage.FindFieldByName(name)
		if !isKnown {
			panic("segment: no usage field is named " + name)
		}
		fields[f] = field
	}
	return fields
}()
