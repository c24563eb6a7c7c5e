package format

import (
	"tokenmargin/ingest/normalize"
	"tokenmargin/internal/usage"
)

const (
	// spanGenerationBytes is the size of one liveSpanIndex generation. The index retains at most two generations.
	spanGenerationBytes = 32 << 20
	// maxIndexedSpanBytes prevents one large span from evicting the others.
	maxIndexedSpanBytes = 16 << 10
	maxAncestorDepth    = 100
)

// attributionFields identify a request's customer. Among duplicates, the store prefers the record that has them.
var attributionFields = []usage.Field{usage.CustomerID, normalize.SlotOrganization, usage.UserID}

// indexedSpan is a span from the current or an earlier export request.
type indexedSpan struct {
	span
	// isStored is true if the span was stored as a request.
	isStored bool
}

// liveSpanIndex indexes recently received spans. An exporter sends a span when it ends, so a model call usually
// arrives before the ancestor span that has its customer.
type liveSpanIndex struct{ current, previous spanGeneration }

type spanGeneration struct {
	spanByKey     map[uint64]*indexedSpan
	spansByParent map[uint64][]*indexedSpan
	sizeBytes     int
}

func (i *liveSpanIndex) findEntry(key uint64) *indexedSpan {
	if entry := i.current.spanByKey[key]; entry != nil {
		return entry
	}
	return i.previous.spanByKey[key]
}

func (i *liveSpanIndex) addEntry(entry *indexedSpan) {
	if entry.key == 0 || i.findEntry(entry.key) != nil || entry.snapshot.EstimateSize() > maxIndexedSpanBytes {
		return
	}
	if i.current.spanByKey == nil || i.current.sizeBytes > spanGenerationBytes {
		i.previous = i.current
		i.current = spanGeneration{spanByKey: map[uint64]*indexedSpan{}, spansByParent: map[uint64][]*indexedSpan{}}
	}
	i.current.spanByKey[entry.key] = entry
	i.current.spansByParent[entry.parentKey] = append(i.current.spansByParent[entry.parentKey], entry)
	i.current.sizeBytes += entry.snapshot.EstimateSize()
}

// listAncestry returns the snapshots of entry and of its ancestors, nearest first.
func (i *liveSpanIndex) listAncestry(entry *indexedSpan) []*normalize.RecordSnapshot {
	ancestry := []*normalize.RecordSnapshot{entry.snapshot}
	for ancestor := i.findEntry(entry.parentKey); ancestor != nil && len(ancestry) <= maxAncestorDepth; ancestor = i.findEntry(ancestor.parentKey) {
		ancestry = append(ancestry, ancestor.snapshot)
	}
	return ancestry
}

func (i *liveSpanIndex) getSpan(key uint64) *span {
	if entry := i.findEntry(key); entry != nil {
		return &entry.span
	}
	return nil
}

func (i *liveSpanIndex) listChildren(key uint64) (children []*span) {
	for _, entries := range [][]*indexedSpan{i.previous.spansByParent[key], i.current.spansByParent[key]} {
		for _, child := range entries[:min(len(entries), maxLinks)] {
			children = append(children, &child.span)
		}
	}
	return children
}

// liveCall is a model call to be stored.
type liveCall struct {
	ancestry []*normalize.RecordSnapshot
	links    string
}

func (i *liveSpanIndex) newLiveCall(entry *indexedSpan) liveCall {
	return liveCall{ancestry: i.listAncestry(entry), links: getSpanLinks(i, &entry.span)}
}

func getAttributionFields(ancestry ...*normalize.RecordSnapshot) (fields usage.FieldSet) {
	for _, snapshot := range ancestry {
		for _, field := range attributionFields {
			if snapshot.GetField(field).IsPresent() {
				fields |= 1 << field
			}
		}
	}
	return fields
}

// appendUnattributedCalls appends to calls the stored descendants of the span key that lack one of availableFields.
func (i *liveSpanIndex) appendUnattributedCalls(
	calls []liveCall,
	key uint64,
	availableFields usage.FieldSet,
	visitedKeys map[uint64]bool,
) []liveCall {
	for _, children := range [][]*indexedSpan{i.previous.spansByParent[key], i.current.spansByParent[key]} {
		for _, child := range children {
			missingFields := availableFields &^ getAttributionFields(child.snapshot)
			if visitedKeys[child.key] || missingFields == 0 {
				continue
			}
			visitedKeys[child.key] = true
			if child.isStored {
				calls = append(calls, i.newLiveCall(child))
			}
			calls = i.appendUnattributedCalls(calls, child.key, missingFields, visitedKeys)
		}
	}
	return calls
}

// indexSpans adds spans to the index. It returns the new model calls, and the earlier calls for which spans supply an
// attribution field.
func (c *SpanCache) indexSpans(spans []span, isDuplicate []bool) (newCalls, reattributedCalls []liveCall) {
	c.mu.Lock()
	defer c.mu.Unlock()
	index := &c.liveIndex
	batchKeys := map[uint64]bool{}
	entries := make([]*indexedSpan, len(spans))
	for i, span := range spans {
		batchKeys[span.key] = true
		entries[i] = &indexedSpan{span: span}
		index.addEntry(entries[i])
	}
	for i, entry := range entries {
		entry.isStored = entry.isCall && !isDuplicate[i]
		if entry.isStored {
			newCalls = append(newCalls, index.newLiveCall(entry))
		}
	}
	for _, entry := range entries {
		if entry.key != 0 {
			reattributedCalls = index.appendUnattributedCalls(
				reattributedCalls,
				entry.key,
				getAttributionFields(index.listAncestry(entry)...),
				batchKeys,
			)
		}
	}
	return newCalls, reattributedCalls
}

// emitLiveSpans is the equivalent of flushSpans for live ingestion. A request is stored immediately for durability,
// and again when its attribution arrives; the store retains the second record.
func (r *Reader) emitLiveSpans(isDuplicate []bool) {
	newCalls, reattributedCalls := r.SpanCache.indexSpans(r.pendingSpans, isDuplicate)
	for range len(r.pendingSpans) - len(newCalls) {
		r.output.SkipRow()
	}
	for _, call := range append(newCalls, reattributedCalls...) {
		r.RestoreSnapshot(call.ancestry[0])
		for _, ancestor := range call.ancestry[1:] {
			r.inheritLabels(ancestor)
		}
		r.SetText(usage.Span, call.links)
		r.output.EmitRecord(&r.RawRecord)
	}
	r.pendingSpans = nil
}

func (r *Reader) inheritLabels(ancestor *normalize.RecordSnapshot) {
	for _, field := range labelFields {
		r.SetDefault(field, ancestor.GetField(field))
	}
	r.InheritOrganization(ancestor)
}
