package resolve

import (
	"slices"

	"tokenmargin/internal/store/index"
	"tokenmargin/internal/usage"
)

// addTrace queues the spans of one trace, to be read after their ids are resolved.
func (r *Resolver) addTrace(incoming, stored []index.Entry) {
	if len(incoming)+len(stored) > 1 {
		addEntries(&r.traceGroups, incoming, stored)
	}
}

// traceSpan is a model call's row within its trace.
type traceSpan struct {
	*CandidateRow
	links usage.SpanLinks
	// mergedRecord is the record with the labels of its duplicate spans added.
	mergedRecord usage.Record
	duplicates   []*CandidateRow
	isDuplicate  bool
}

// resolveTrace counts nested spans once, retaining the stored span if there is one and otherwise the innermost.
func (r *Resolver) resolveTrace(incoming, stored []*CandidateRow) error {
	var spans []*traceSpan
	for _, row := range slices.Concat(stored, incoming) {
		if !r.isDead(row.RowLocation) {
			spans = append(spans, &traceSpan{
				CandidateRow: row,
				links:        row.Record.GetSpanLinks(),
				mergedRecord: row.Record,
			})
		}
	}
	nesting := newSpanNesting(spans)
	for _, innerSpan := range spans {
		for _, outerSpan := range nesting.findOuterSpans(innerSpan) {
			retainedSpan := innerSpan
			duplicate := outerSpan
			if outerSpan.isStored {
				retainedSpan = outerSpan
				duplicate = innerSpan
			}
			if duplicate.isStored || retainedSpan.isDuplicate {
				continue
			}
			duplicate.isDuplicate = true
			retainedSpan.duplicates = append(retainedSpan.duplicates, duplicate.CandidateRow)
			retainedSpan.mergedRecord.FillFields(&duplicate.Record, usage.LabelFields)
		}
	}
	for _, span := range spans {
		if err := r.commitSpan(span); err != nil {
			return err
		}
	}
	return nil
}

func (r *Resolver) commitSpan(span *traceSpan) error {
	switch {
	case span.isDuplicate:
		r.ShadowedRows.AddRow(span.RowLocation)
		return nil
	case len(span.duplicates) == 0:
		return nil
	case !span.isStored:
		retainedLocation, err := r.commitCall(newCall(span.CandidateRow), nil, &span.mergedRecord)
		if r.ReplacementRows.HasRow(span.RowLocation) {
			r.ReplacementRows.AddRow(retainedLocation)
		}
		return err
	}
	r.AddDependency(span.SegmentID)
	if span.Record.HasField(usage.Erased) {
		for _, duplicate := range span.duplicates {
			r.DiscardedRows.AddRow(duplicate.RowLocation)
		}
		return nil
	}
	if err := r.protectStoredRecord(&span.Record, &span.duplicates[0].Record, &span.mergedRecord); err != nil {
		return err
	}
	_, err := r.commitCall(&modelCall{}, span.CandidateRow, &span.mergedRecord)
	return err
}

// spanNesting is an index for finding the spans that enclose a span.
type spanNesting struct {
	// spansByID holds each span under its own id and those of its known descendants.
	spansByID    map[uint64][]*traceSpan
	spansByUsage map[[2]int64][]*traceSpan
}

func getSpanUsage(span *traceSpan) [2]int64 {
	return [2]int64{span.Record.GetCounts().GetPromptTokens(), span.Record.GetInt(usage.OutputTokens)}
}

func newSpanNesting(spans []*traceSpan) spanNesting {
	nesting := spanNesting{spansByID: map[uint64][]*traceSpan{}, spansByUsage: map[[2]int64][]*traceSpan{}}
	for _, span := range spans {
		for _, id := range append([]uint64{span.links.SpanHash}, span.links.Descendants...) {
			nesting.spansByID[id] = append(nesting.spansByID[id], span)
		}
		nesting.spansByUsage[getSpanUsage(span)] = append(nesting.spansByUsage[getSpanUsage(span)], span)
	}
	return nesting
}

// findOuterSpans returns the spans that enclose innerSpan and are not known to be a different response.
func (n spanNesting) findOuterSpans(innerSpan *traceSpan) []*traceSpan {
	var outerSpans []*traceSpan
	for _, id := range append([]uint64{innerSpan.links.MissingAncestor}, innerSpan.links.Ancestors...) {
		outerSpans = append(outerSpans, n.spansByID[id]...)
	}
	if len(outerSpans) == 0 && innerSpan.links.MissingAncestor != 0 {
		equalUsageSpans := n.spansByUsage[getSpanUsage(innerSpan)]
		outerSpans = slices.Clone(equalUsageSpans[:min(len(equalUsageSpans), maxScannedCalls)])
		outerSpans = slices.DeleteFunc(outerSpans, func(outerSpan *traceSpan) bool {
			return !canEnclose(outerSpan, innerSpan)
		})
	}
	return slices.DeleteFunc(outerSpans, func(outerSpan *traceSpan) bool {
		return outerSpan == innerSpan ||
			outerSpan.Record.GetIDKind() == usage.ResponseID && innerSpan.Record.GetIDKind() == usage.ResponseID
	})
}

// canEnclose reports whether outerSpan may enclose innerSpan, for spans with equal usage whose intermediate span
// arrived separately. Parallel calls from one instrumentation have the same name, so they are not merged.
func canEnclose(outerSpan, innerSpan *traceSpan) bool {
	const roundingMicros = 1000
	if outerSpan.links.Name == innerSpan.links.Name ||
		outerSpan.links.MissingAncestor == innerSpan.links.MissingAncestor {
		return false
	}
	getEndMicros := func(span *traceSpan) int64 {
		return span.Record.GetInt(usage.Timestamp) + span.Record.GetInt(usage.LatencyMillis)*1000
	}
	return outerSpan.Record.GetInt(usage.Timestamp) <= innerSpan.Record.GetInt(usage.Timestamp) &&
		getEndMicros(innerSpan) <= getEndMicros(outerSpan)+roundingMicros
}
