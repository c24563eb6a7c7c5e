package query

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/parquet-go/parquet-go"

	"tokenmargin/internal/money"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// requestScan is the state shared by the readers of one ScanRequests call.
type requestScan struct {
	boundaries      snapshot.RollupBoundaries
	zone            *time.Location
	window          snapshot.TimeWindow
	requestedFields usage.FieldSet
	bufferPool      sync.Pool // Holds *[]Request.

	internMutex   sync.Mutex
	kindByKey     map[RequestKindKey]*RequestKind
	indexedPayers map[Payer]*IndexedPayer
	payerSlab     []IndexedPayer
}

const sparseColumns = usage.QuantityFields&^(1<<(usage.ReasoningTokens+1)-1) | usage.CostFields | 1<<usage.ReviewMinutes

var kindColumns = []usage.Field{
	usage.Provider,
	usage.Model,
	usage.ServiceTier,
	usage.Region,
	usage.Feature,
	usage.Source,
	usage.Variant,
	usage.Status,
	usage.Attempt,
	usage.RequestedTier,
}

// rowGroupReader decodes a row group into requests, one chunk at a time.
type rowGroupReader struct {
	*requestScan
	segment  *snapshot.Segment
	group    parquet.RowGroup
	firstRow uint32
	*rowGroupState
}

// rowGroupState holds a reader's buffers from its first chunk to its last.
type rowGroupState struct {
	// A column that is not read has no values.
	columns         [usage.FieldCount]segment.ColumnReader
	openFields      usage.FieldSet
	payerByCustomer []*IndexedPayer
	// These slices are indexed by request. rows holds the chunk's selected rows in timestamp order.
	rows       []int32
	codes      []int64
	payers     []*IndexedPayer
	bucketEnds [chunkRowCount + 1]int32
	// sparseSlab is preallocated storage for the next requests that have sparse fields.
	sparseSlab []sparseFields
}

func (g *rowGroupReader) readChunk(chunk *rowChunk) error {
	if g.rowGroupState == nil {
		g.rowGroupState = &rowGroupState{}
		requiredFields := g.segment.GetRollupFields()&RollupFields | g.requestedFields
		for i, leaf := range g.group.Schema().Fields() {
			if field, _ := usage.FindFieldByName(leaf.Name()); requiredFields.HasField(field) {
				err := g.columns[field].OpenChunkAt(g.group.ColumnChunks()[i], -1, int64(chunk.firstRow-g.firstRow))
				if err != nil {
					return fmt.Errorf("read %s of %s: %w", field, g.segment.Name, err)
				}
				g.openFields |= 1 << field
			}
		}
	}
	for field := range g.openFields.IterateFields() {
		if err := g.columns[field].ReadNextRows(chunk.rowCount); err != nil {
			return fmt.Errorf("read %s of %s: %w", field, g.segment.Name, err)
		}
	}
	g.selectSortedRows(chunk)
	if buffer, ok := g.bufferPool.Get().(*[]Request); ok {
		chunk.requests = (*buffer)[:0]
	}
	chunk.requests = slices.Grow(chunk.requests, len(g.rows))[:len(g.rows)]
	g.fillRequests(chunk.requests)
	if chunk.isLast {
		for field := range g.openFields.IterateFields() {
			g.columns[field].Close()
		}
		g.rowGroupState = nil
	}
	return nil
}

// selectSortedRows sets g.rows to the chunk's active rows within the window, in timestamp order. A bucket sort with
// one bucket per row is several times faster than a comparison sort.
func (g *rowGroupReader) selectSortedRows(chunk *rowChunk) {
	timestamps := g.columns[usage.Timestamp].Values
	isSelected := func(row int) bool {
		return timestamps[row] >= g.window.From && timestamps[row] < g.window.Until &&
			!g.segment.DeadRows.HasRow(chunk.firstRow+uint32(row))
	}
	minMicros := slices.Min(timestamps)
	shift := max(0, bits.Len64(uint64(slices.Max(timestamps)-minMicros))-chunkBits)
	bucketEnds := g.bucketEnds[:]
	clear(bucketEnds)
	for row, timestampMicros := range timestamps {
		if isSelected(row) {
			bucketEnds[(timestampMicros-minMicros)>>shift+1]++
		}
	}
	for bucket := range chunkRowCount {
		bucketEnds[bucket+1] += bucketEnds[bucket]
	}
	g.rows = slices.Grow(g.rows[:0], chunkRowCount)[:bucketEnds[chunkRowCount]]
	for row, timestampMicros := range timestamps {
		if bucket := (timestampMicros - minMicros) >> shift; isSelected(row) {
			g.rows[bucketEnds[bucket]] = int32(row)
			bucketEnds[bucket]++
		}
	}
	compareRows := func(a, b int32) int {
		if timestamps[a] != timestamps[b] {
			return cmp.Compare(timestamps[a], timestamps[b])
		}
		firstRequest := Request{CoreCounts: g.getCoreCounts(int(a))}
		secondRequest := Request{CoreCounts: g.getCoreCounts(int(b))}
		return cmp.Or(firstRequest.compareSize(&secondRequest), int(a-b))
	}
	start := int32(0)
	for _, end := range bucketEnds[:chunkRowCount] {
		if end-start > 1 {
			slices.SortFunc(g.rows[start:end], compareRows)
		}
		start = end
	}
}

func (g *rowGroupReader) getCoreCounts(row int) (coreCounts [usage.CoreFieldCount]int64) {
	for f := range coreCounts {
		coreCounts[f] = g.columns[f].Values[row]
	}
	return coreCounts
}

func (g *rowGroupReader) getInt(field usage.Field, row int, defaultValue int64) int64 {
	if values := g.columns[field].Values; len(values) > 0 {
		return values[row]
	}
	return defaultValue
}

func (g *rowGroupReader) getAmount(field usage.Field, row int) (amount money.Amount) {
	if text := g.columns[field].GetText(row); text != "" {
		amount = money.NewFromBytes([16]byte([]byte(text)))
	}
	return amount
}

func (g *rowGroupReader) hashColumnValue(field usage.Field, row int) uint64 {
	return HashID(g.columns[field].GetText(row))
}

func (g *rowGroupReader) fillRequests(requests []Request) {
	type kindCacheKey struct {
		code     int64
		rateBand DimensionKey
	}
	payers := g.findPayers()
	codes := g.computeCompositeCodes(kindColumns)
	kindByKey := map[kindCacheKey]*RequestKind{}
	var recentKinds [256]struct { // A direct-mapped cache that avoids most map lookups.
		kindCacheKey
		kind *RequestKind
	}
	hasTimedRate := g.getTimedRateFlags()
	presentSparseFields := slices.Collect((g.openFields & sparseColumns).IterateFields())
	for i, rowIndex := range g.rows {
		row := int(rowIndex)
		request := &requests[i]
		*request = Request{
			Micros:           g.columns[usage.Timestamp].Values[row],
			CoreCounts:       g.getCoreCounts(row),
			Payer:            payers[i],
			ReasoningTokens:  g.getInt(usage.ReasoningTokens, row, 0),
			ConversationHash: g.hashColumnValue(usage.ConversationID, row),
			TaskHash:         g.hashColumnValue(usage.TaskID, row),
			PrefixHash:       g.hashColumnValue(usage.PrefixID, row),
			ClientHash:       g.hashColumnValue(usage.ClientID, row),
			TaskPassed:       int8(g.getInt(usage.TaskPassed, row, -1)),
			LatencyMillis:    int32(min(g.getInt(usage.LatencyMillis, row, -1), math.MaxInt32)),
			TTFTMillis:       int32(min(g.getInt(usage.TTFTMillis, row, -1), math.MaxInt32)),
			sparse:           g.getSparseFields(row, presentSparseFields),
		}
		if g.requestedFields.HasField(usage.UserID) {
			request.UserHash = g.hashColumnValue(usage.UserID, row)
		}
		promptSize := g.getInt(usage.SumPromptTokens, row, -1)
		request.IsAggregate = promptSize >= 0
		if !request.IsAggregate {
			promptSize = request.GetPromptTokens()
		}
		key := kindCacheKey{code: codes[i]}
		request.Day = assignRateBand(&g.boundaries,
			&key.rateBand,
			request.Micros,
			promptSize,
			hasTimedRate[g.columns[usage.Model].Values[row]],
			g.zone,
		)
		key.rateBand.HasBilledCost = g.getInt(usage.BilledCost, row, 0) != 0
		key.rateBand.HasEstimatedCost = g.getInt(usage.EstimatedCost, row, 0) != 0
		slot := &recentKinds[uint64(key.code+int64(key.rateBand.PromptSize))*0x9e3779b97f4a7c15>>56]
		if slot.kind == nil || slot.kindCacheKey != key {
			slot.kindCacheKey = key
			slot.kind = kindByKey[key]
			if slot.kind == nil {
				slot.kind = g.internKind(row, key.rateBand)
				kindByKey[key] = slot.kind
			}
		}
		request.Kind = slot.kind
	}
}

func (g *rowGroupReader) getTimedRateFlags() []bool {
	hasTimedRate := []bool{false}
	for _, model := range g.columns[usage.Model].Strings {
		hasTimedRate = append(hasTimedRate, g.boundaries.HasTimedRate(model))
	}
	return hasTimedRate
}

func (g *rowGroupReader) getSparseFields(row int, fields []usage.Field) *sparseFields {
	if !slices.ContainsFunc(fields, func(field usage.Field) bool { return g.columns[field].Values[row] != 0 }) {
		return nil
	}
	if len(g.sparseSlab) == 0 {
		g.sparseSlab = make([]sparseFields, 128)
	}
	sparse := &g.sparseSlab[0]
	g.sparseSlab = g.sparseSlab[1:]
	sparse.billedCost = g.getAmount(usage.BilledCost, row)
	sparse.estimatedCost = g.getAmount(usage.EstimatedCost, row)
	sparse.reviewMinutes = g.getAmount(usage.ReviewMinutes, row)
	for i := range sparse.counts {
		sparse.counts[i] = g.getInt(usage.ReasoningTokens+1+usage.Field(i), row, 0)
	}
	return sparse
}

// computeCompositeCodes returns a code per row, such that rows with equal codes have equal values in the text columns
// of fields.
func (g *rowGroupReader) computeCompositeCodes(fields []usage.Field) []int64 {
	codes := slices.Grow(g.codes[:0], len(g.rows))[:len(g.rows)]
	combinationCount := int64(1)
	clear(codes)
	for _, field := range fields {
		column := &g.columns[field]
		if len(column.Values) == 0 {
			continue
		}
		cardinality := int64(len(column.Strings) + 1)
		// On overflow, use a unique code per row, which is correct but slower.
		if combinationCount > math.MaxInt64/cardinality {
			for i := range codes {
				codes[i] = int64(i)
			}
			break
		}
		for i, row := range g.rows {
			codes[i] = codes[i]*cardinality + column.Values[row]
		}
		combinationCount *= cardinality
	}
	g.codes = codes
	return codes
}

// findPayers returns each row's payer. User, team and API key ids are used only if the row has no customer id.
func (g *rowGroupReader) findPayers() []*IndexedPayer {
	customerColumn := &g.columns[usage.CustomerID]
	if !customerColumn.HasDictionary() || len(g.payerByCustomer) <= len(customerColumn.Strings) {
		g.payerByCustomer = make([]*IndexedPayer, len(customerColumn.Strings)+1)
	}
	g.payers = g.payers[:0]
	for _, rowIndex := range g.rows {
		row := int(rowIndex)
		customerCode := g.getInt(usage.CustomerID, row, 0)
		payer := g.payerByCustomer[customerCode]
		if customerCode == 0 {
			payer = g.internPayer(Payer{
				CustomerID: "",
				UserID:     g.columns[usage.UserID].GetText(row),
				TeamID:     g.columns[usage.TeamID].GetText(row),
				APIKeyID:   g.columns[usage.APIKeyID].GetText(row),
			})
		} else if payer == nil {
			payer = g.internPayer(Payer{CustomerID: customerColumn.GetText(row)})
			g.payerByCustomer[customerCode] = payer
		}
		g.payers = append(g.payers, payer)
	}
	return g.payers
}

func (s *requestScan) internPayer(payer Payer) *IndexedPayer {
	s.internMutex.Lock()
	defer s.internMutex.Unlock()
	indexedPayer := s.indexedPayers[payer]
	if indexedPayer == nil {
		payer = Payer{
			CustomerID: strings.Clone(payer.CustomerID),
			UserID:     strings.Clone(payer.UserID),
			TeamID:     strings.Clone(payer.TeamID),
			APIKeyID:   strings.Clone(payer.APIKeyID),
		}
		if len(s.payerSlab) == 0 { // Contiguous allocation improves CPU cache locality.
			s.payerSlab = make([]IndexedPayer, 1024)
		}
		indexedPayer = &s.payerSlab[0]
		s.payerSlab = s.payerSlab[1:]
		*indexedPayer = IndexedPayer{Index: len(s.indexedPayers), Payer: new(payer)}
		s.indexedPayers[payer] = indexedPayer
	}
	return indexedPayer
}

func (g *rowGroupReader) internKind(row int, rateBand DimensionKey) *RequestKind {
	cloneText := func(field usage.Field) string { return strings.Clone(g.columns[field].GetText(row)) }
	key := RequestKindKey{
		Provider:      cloneText(usage.Provider),
		Model:         cloneText(usage.Model),
		Tier:          cloneText(usage.ServiceTier),
		Region:        cloneText(usage.Region),
		Feature:       cloneText(usage.Feature),
		Source:        cloneText(usage.Source),
		Variant:       cloneText(usage.Variant),
		Status:        cloneText(usage.Status),
		Attempt:       cloneText(usage.Attempt),
		RequestedTier: cloneText(usage.RequestedTier),
		RateBand:      rateBand,
	}
	g.internMutex.Lock()
	defer g.internMutex.Unlock()
	if g.kindByKey[key] == nil {
		g.kindByKey[key] = &RequestKind{Index: len(g.kindByKey), RequestKindKey: key}
	}
	return g.kindByKey[key]
}
