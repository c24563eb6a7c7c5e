package format

import (
	"strings"
	"sync"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

const (
	maxTraces              = 3_000_000
	maxPendingObservations = 200_000
)

// LangfuseTraceIndex maps trace IDs to their labels, which legacy observations lack. It is safe for concurrent use.
type LangfuseTraceIndex struct {
	mu              sync.RWMutex
	labelsByTraceID map[string]traceLabels
}

type traceLabels struct{ customer, organization, user, session, feature string }

func (t *LangfuseTraceIndex) addTrace(id string, labels traceLabels) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.labelsByTraceID == nil {
		t.labelsByTraceID = map[string]traceLabels{}
	}
	t.labelsByTraceID[id] = labels
	return len(t.labelsByTraceID) <= maxTraces
}

func (t *LangfuseTraceIndex) findLabels(id string) (traceLabels, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	labels, ok := t.labelsByTraceID[id]
	return labels, ok
}

type pendingObservation struct {
	traceID  string
	snapshot *normalize.RecordSnapshot
}

// readLangfuseTrace reads a row of a traces export, or a trace with nested observations.
func (r *Reader) readLangfuseTrace(row value.Object) bool {
	trace := row
	if row.HasValue("trace") {
		trace = row.GetObject("trace")
	}
	if r.HasField(usage.Model) || !trace.HasValue("id") && !row.GetValue("observations").IsArray() {
		return false
	}
	getText := func(path string) string { return strings.Clone(trace.GetValue(path).String()) }
	r.ClearField(normalize.SlotOrganization)
	r.readOrganization(trace.GetObject("metadata"))
	labels := traceLabels{
		customer:     getText("metadata.customer_id"),
		organization: strings.Clone(r.GetField(normalize.SlotOrganization).String()),
		user:         getText("userId"), session: getText("sessionId"), feature: getText("metadata.feature"),
	}
	if !r.TraceIndex.addTrace(getText("id"), labels) {
		r.output.AbortImport(
			usererror.Newf(
				"the export exceeds the limit of %d Langfuse traces: split it, or export observations_v2, whose rows include the user",
				maxTraces,
			),
		)
	}
	hasObservations := false
	for item := range row.IterateObjects("observations") {
		if r.output.HasFailed() {
			break
		}
		if !item.IsEmpty() {
			hasObservations = true
			r.readObservation(item, getText("id"))
		}
	}
	if !hasObservations {
		r.TraceRowCount++
		r.output.SkipRow()
	}
	return true
}

func (r *Reader) readLangfuseObservation(row value.Object) bool {
	if !row.HasKey("startTime") {
		return false
	}
	r.readObservation(row, row.GetValue("traceId").String())
	return true
}

func (r *Reader) readObservation(row value.Object, traceID string) {
	if !row.GetValue("type").MatchesAny("generation", "embedding", "") {
		r.output.SkipRow() // Other observation types repeat the usage of their descendants.
		return
	}
	r.beginRecord("langfuse")
	r.copyField(usage.ID, row, "id")
	r.copyField(usage.Timestamp, row, "startTime")
	r.copyField(normalize.SlotEndTime, row, "endTime")
	r.copyField(normalize.SlotFirstTokenTime, row, "completionStartTime")
	r.copyField(usage.Model, row, "providedModelName", "model")
	r.copyField(usage.UserID, row, "userId")
	r.copyField(usage.ConversationID, row, "sessionId")
	cost := row.GetValue("totalCost", "calculatedTotalCost", "costDetails.total")
	if strings.ContainsAny(cost.String(), "123456789") {
		r.SetField(usage.EstimatedCost, cost)
	}
	if row.GetValue("level").MatchesAny("error") {
		r.SetText(usage.Status, "error")
	}
	r.readMetadata(row.GetObject("metadata"))
	r.AddOptionalTags(row, row.GetValue("tags", "traceTags"))
	if details := row.GetObject("usageDetails"); !details.IsEmpty() {
		r.readLangfuseCounts(details)
	} else {
		r.copyField(usage.UncachedInputTokens, row, "usage.input", "inputUsage", "promptTokens")
		r.copyField(usage.OutputTokens, row, "usage.output", "outputUsage", "completionTokens")
	}
	r.Binder.OverlayNativeColumns(&r.RawRecord, row, 1<<usage.Tags|1<<usage.Source)
	r.Binder.ApplyMapping(&r.RawRecord, row)
	r.output.SampleColumns(row)
	switch {
	case !r.HasField(usage.Model) && !r.hasNonZeroTokens():
		r.output.SkipRow()
	case r.applyTraceLabels(traceID) || traceID == "" || row.HasKey("userId"):
		r.output.EmitRecord(&r.RawRecord)
	default:
		r.pendingObservations = append(r.pendingObservations, pendingObservation{
			traceID:  strings.Clone(traceID),
			snapshot: r.CreateSnapshot(),
		})
		if len(r.pendingObservations) >= maxPendingObservations {
			r.flushPendingObservations()
		}
	}
}

// hasNonZeroTokens reports whether any input or output token count is non-zero.
func (r *Reader) hasNonZeroTokens() bool {
	for _, field := range []usage.Field{
		normalize.SlotInputTokens,
		normalize.SlotPromptTokens,
		usage.UncachedInputTokens,
		usage.CacheReadTokens,
		usage.OutputTokens,
	} {
		if strings.Trim(r.GetField(field).String(), "0.") != "" {
			return true
		}
	}
	return false
}

func (r *Reader) applyTraceLabels(traceID string) bool {
	labels, ok := r.TraceIndex.findLabels(traceID)
	r.SetDefault(usage.CustomerID, value.FromString(labels.customer))
	r.SetDefault(normalize.SlotOrganization, value.FromString(labels.organization))
	r.SetDefault(usage.UserID, value.FromString(labels.user))
	r.SetDefault(usage.ConversationID, value.FromString(labels.session))
	r.SetDefault(usage.Feature, value.FromString(labels.feature))
	return ok
}

func (r *Reader) flushPendingObservations() {
	for _, observation := range r.pendingObservations {
		r.RestoreSnapshot(observation.snapshot)
		if !r.applyTraceLabels(observation.traceID) && !r.HasField(usage.CustomerID) &&
			!r.HasField(normalize.SlotOrganization) {
			r.output.AddNote(
				"these Langfuse observations name no user: import them in one zip with their traces folder, or export observations_v2",
			)
		}
		r.output.EmitRecord(&r.RawRecord)
	}
	r.pendingObservations = nil
}

// readLangfuseCounts reads usageDetails. Langfuse defines its keys as disjoint, but client-supplied keys can overlap
// input and output.
func (r *Reader) readLangfuseCounts(details value.Object) {
	var inputTokens, outputTokens, totalTokens, otherInputTokens, otherOutputTokens, cacheWriteTokens int64
	var detailCounts usage.Counts
	isOverlapping := false
	for _, member := range details.Members {
		key := value.NormalizeName(member.Name)
		tokenCount := r.ParseCount(normalize.SlotTotalTokens, member.Value)
		keyContains := func(substring string) bool { return strings.Contains(key, substring) }
		isOutput := keyContains("output") || keyContains("completion")
		// The same count can appear under two keys.
		setDetailCount := func(fieldIndex usage.Field) {
			detailCounts[fieldIndex] = max(detailCounts[fieldIndex], tokenCount)
		}
		isOverlapping = isOverlapping ||
			tokenCount > 0 && (keyContains("promptdetails") || keyContains("completiondetails"))
		switch key = strings.TrimSuffix(key, "tokens"); {
		case key == "total":
			totalTokens = tokenCount
		case key == "input", key == "prompt":
			inputTokens = tokenCount
		case key == "output", key == "completion":
			outputTokens = tokenCount
		case keyContains("1h"):
			setDetailCount(usage.CacheWriteLongTokens)
		case keyContains("5m"):
			setDetailCount(usage.CacheWriteTokens)
		case keyContains("creation"), keyContains("write"):
			cacheWriteTokens = max(cacheWriteTokens, tokenCount)
		case keyContains("cache"):
			setDetailCount(usage.CacheReadTokens)
		case keyContains("reasoning"), keyContains("thought"):
			setDetailCount(usage.ReasoningTokens)
		case keyContains("audio") && isOutput:
			setDetailCount(usage.OutputAudioTokens)
		case keyContains("audio"):
			setDetailCount(usage.InputAudioTokens)
		case isOutput:
			otherOutputTokens += tokenCount
		case keyContains("input"), keyContains("prompt"):
			otherInputTokens += tokenCount
		}
	}
	if cacheWriteTokens != detailCounts[usage.CacheWriteTokens]+detailCounts[usage.CacheWriteLongTokens] {
		detailCounts[usage.CacheWriteTokens] += cacheWriteTokens
	}
	for fieldIndex, tokenCount := range detailCounts {
		if tokenCount > 0 {
			r.SetField(usage.Field(fieldIndex), value.FromInt(tokenCount))
		}
	}
	if isOverlapping || totalTokens == inputTokens+outputTokens {
		r.AssumeInputIncludesCache = true
		r.MayExcludeReasoning = true
		r.SetField(normalize.SlotInputTokens, value.FromInt(inputTokens))
		r.SetField(usage.OutputTokens, value.FromInt(outputTokens))
		return
	}
	if inputTokens+outputTokens+otherInputTokens+otherOutputTokens == 0 && detailCounts == (usage.Counts{}) {
		r.SetField(normalize.SlotTotalTokens, value.FromInt(totalTokens))
		return
	}
	r.SetField(
		usage.UncachedInputTokens,
		value.FromInt(inputTokens+otherInputTokens+detailCounts[usage.InputAudioTokens]),
	)
	r.SetField(
		usage.OutputTokens,
		value.FromInt(
			outputTokens+otherOutputTokens+detailCounts[usage.ReasoningTokens]+detailCounts[usage.OutputAudioTokens],
		),
	)
}
