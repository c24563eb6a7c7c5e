package format

import (
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

const (
	// maxPendingSpans limits the spans of a file that are buffered until their ancestors and descendants are read.
	maxPendingSpans = 50_000
	// spanCacheGenerationSize is the number of spans in one SpanCache generation, and so the minimum that it retains.
	spanCacheGenerationSize = 200_000
)

type spanHeader struct {
	traceID, id, parentID, name string
	startTime, endTime          value.Value
	hasFailed                   bool
}

// span is a buffered span. Its identifiers are hashes, and 0 means absent.
type span struct {
	traceHash, key, parentKey uint64
	nameHash, responseHash    uint64
	isCall                    bool
	snapshot                  *normalize.RecordSnapshot
}

func hashParts(parts ...string) uint64 {
	if parts[len(parts)-1] == "" {
		return 0
	}
	return xxh3.HashString(strings.ToLower(strings.Join(parts, "/")))
}

// Flags for the kinds of model call among a span's descendants.
const (
	flagCallWithID uint8 = 1 << iota
	flagCallWithoutID
)

// SpanCache records which spans have a model call among their descendants. A child ends first, so it can be exported
// in an earlier batch than the parent that repeats its usage. The zero value is ready to use and safe for concurrent
// use.
type SpanCache struct {
	mu                          sync.Mutex
	currentFlags, previousFlags map[uint64]uint8
	liveIndex                   liveSpanIndex
}

func (c *SpanCache) getFlags(key uint64) uint8 { return c.currentFlags[key] | c.previousFlags[key] }

// addFlags sets flags for key and reports whether any of them was new.
func (c *SpanCache) addFlags(key uint64, flags uint8) bool {
	if key == 0 || c.getFlags(key)&flags == flags {
		return false
	}
	if c.currentFlags == nil || len(c.currentFlags) >= spanCacheGenerationSize {
		c.currentFlags, c.previousFlags = map[uint64]uint8{}, c.currentFlags
	}
	c.currentFlags[key] |= flags
	return true
}

func (r *Reader) readSpan(header spanHeader, attributes value.Object) {
	r.beginRecord("otel")
	r.readSpanLabels(attributes)
	spanRecord := span{
		traceHash: hashParts(header.traceID),
		key:       hashParts(header.traceID, header.id),
		parentKey: hashParts(header.traceID, header.parentID),
		nameHash:  hashParts(header.name),
		isCall:    isModelCall(header.name, attributes),
	}
	if spanRecord.isCall {
		r.readSpanUsage(header, attributes)
	}
	r.Binder.ApplyMapping(&r.RawRecord, attributes)
	spanRecord.isCall = spanRecord.isCall && r.hasNonZeroTokens()
	if spanRecord.isCall {
		r.output.SampleColumns(attributes)
		spanRecord.responseHash = hashParts("response", r.GetField(usage.ID).String())
		if header.id != "" {
			r.SetDefault(usage.ID, value.FromString(strings.ToLower(header.traceID+"-"+header.id)))
		}
	}
	spanRecord.snapshot = r.CreateSnapshot()
	r.pendingSpans = append(r.pendingSpans, spanRecord)
	if len(r.pendingSpans) >= maxPendingSpans {
		line := r.Line
		r.flushSpans(maxPendingSpans / 10)
		r.Line = line
	}
}

// flushSpans emits the innermost span of each call, with labels inherited from its ancestors. The traces of the last
// recentSpanCount spans may be incomplete, so they remain in pendingSpans.
func (r *Reader) flushSpans(recentSpanCount int) {
	if len(r.pendingSpans) == 0 {
		return
	}
	spanByKey := make(map[uint64]*span, len(r.pendingSpans))
	for i := range r.pendingSpans {
		spanByKey[r.pendingSpans[i].key] = &r.pendingSpans[i]
	}
	delete(spanByKey, 0)
	isDuplicate := r.SpanCache.findDuplicates(r.pendingSpans, spanByKey)
	if r.IsLive && recentSpanCount == 0 {
		r.emitLiveSpans(isDuplicate)
		return
	}
	incompleteTraces := map[uint64]bool{}
	for _, spanRecord := range r.pendingSpans[len(r.pendingSpans)-recentSpanCount:] {
		incompleteTraces[spanRecord.traceHash] = true
	}
	tree := newFileSpanTree(r.pendingSpans, spanByKey)
	var retainedSpans []span
	for i, spanRecord := range r.pendingSpans {
		switch {
		case incompleteTraces[spanRecord.traceHash] && i >= len(r.pendingSpans)/2:
			retainedSpans = append(retainedSpans, spanRecord)
		case !spanRecord.isCall || isDuplicate[i]:
			r.output.SkipRow()
		default:
			r.RestoreSnapshot(spanRecord.snapshot)
			for parent, depth := spanByKey[spanRecord.parentKey], 0; parent != nil && depth < maxAncestorDepth; parent, depth = spanByKey[parent.parentKey], depth+1 {
				r.inheritLabels(parent.snapshot)
			}
			r.SetText(usage.Span, getSpanLinks(tree, &spanRecord))
			r.output.EmitRecord(&r.RawRecord)
		}
	}
	r.pendingSpans = retainedSpans
}

// findDuplicates reports, for each span, whether it repeats the usage of a descendant call. A span is not a duplicate
// if all its descendant calls have different response IDs.
func (c *SpanCache) findDuplicates(spans []span, spanByKey map[uint64]*span) []bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, spanRecord := range spans {
		flags := c.getFlags(spanRecord.key)
		if spanRecord.isCall && spanRecord.responseHash != 0 {
			flags |= flagCallWithID
		} else if spanRecord.isCall {
			flags |= flagCallWithoutID
		}
		for key := spanRecord.parentKey; c.addFlags(key, flags) && spanByKey[key] != nil; {
			key = spanByKey[key].parentKey
		}
	}
	for _, spanRecord := range spans {
		if spanRecord.isCall && c.getFlags(spanRecord.key) == 0 {
			c.addFlags(spanRecord.responseHash, flagCallWithID)
		}
	}
	isDuplicate := make([]bool, len(spans))
	for i, spanRecord := range spans {
		descendantFlags := c.getFlags(spanRecord.key)
		isDuplicate[i] = descendantFlags != 0 &&
			(spanRecord.responseHash == 0 || descendantFlags&flagCallWithoutID != 0 || c.getFlags(spanRecord.responseHash) != 0)
	}
	return isDuplicate
}
