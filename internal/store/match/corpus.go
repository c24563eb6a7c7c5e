// Package match finds records that may be the same call without sharing an id, and compares their match count with the
// count expected by chance.
package match

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/usage"
)

// Signature holds the fields of a row that matching uses. Text is hashed, and 0 means absent.
type Signature struct {
	// MatchKeyHash is equal for rows that can match.
	MatchKeyHash uint64
	// ContentHash is equal for rows with the same values in all fields.
	ContentHash    uint64
	Micros         int64
	Segment, Row   uint32
	Customer, User uint32
	HasBilledCost  bool
	// IsPaired is set by the caller on a row that it has paired.
	IsPaired bool

	// hasSimilarRow is set by CompareGroups.
	hasSimilarRow bool
	idKind        usage.IDKind
	idHash        uint32
	groupIndex    uint32
	// lastPassID identifies the last PairRows call that matched the row.
	lastPassID uint32
}

// GroupKey identifies a set of rows that is compared with other sets as a unit.
type GroupKey struct {
	ImportID   int64
	Source     string
	HasIDs     bool
	IsIncoming bool
}

// Group is a GroupKey with summary statistics of its rows.
type Group struct {
	GroupKey
	// FirstMicros and LastMicros are the earliest and latest timestamps.
	FirstMicros, LastMicros int64
	RowCount                int64

	index         uint32
	hasSubSeconds bool
	// similarRowCount counts the rows that have a similar row in the same group.
	similarRowCount int64
}

// Corpus holds signatures in bounded memory, and yields them by match key.
type Corpus struct {
	// Groups are in the order of their first row.
	Groups []*Group

	getShape   func(record *usage.Record, family uint64) uint64
	zone       *time.Location
	buffer     *disk.SpillBuffer[Signature]
	groupByKey map[GroupKey]*Group
	lastGroup  *Group
	families   *FamilyCache
}

// NewCorpus returns a corpus whose rows match by model and token counts. The caller must call Discard. Midnight in
// zone is treated as a date; see NormalizeDate.
func NewCorpus(dir *disk.Dir, zone *time.Location) *Corpus {
	return &Corpus{
		getShape: GetCountsShape, zone: zone, buffer: disk.NewSpillBuffer[Signature](dir),
		groupByKey: map[GroupKey]*Group{}, families: new(FamilyCache),
	}
}

// NewCorpusWithoutCounts is like NewCorpus, but rows match by model and customer regardless of counts.
func NewCorpusWithoutCounts(dir *disk.Dir, zone *time.Location) *Corpus {
	corpus := NewCorpus(dir, zone)
	corpus.getShape = func(record *usage.Record, family uint64) uint64 {
		payer := cmp.Or(record.GetText(usage.CustomerID), record.GetText(usage.UserID))
		// Including the day limits the rows per match key for a large customer.
		day := record.GetInt(usage.Timestamp) / usage.MicrosPerDay
		return mixHash(mixHash(family, xxh3.HashString(payer)), uint64(day))
	}
	return corpus
}

// GetCountsShape hashes a record's model family, prompt size and output tokens.
func GetCountsShape(record *usage.Record, family uint64) uint64 {
	matchKeyHash := mixHash(family, uint64(record.GetCounts().GetPromptTokens()))
	matchKeyHash = mixHash(matchKeyHash, uint64(record.GetInt(usage.OutputTokens)))
	return mixHash(matchKeyHash, uint64(record.GetInt(usage.ResponsePart)))
}

// mixHash is one round of SplitMix64, whose top bits depend on all of the input.
func mixHash(hash, value uint64) uint64 {
	mixed := hash + value + 0x9e3779b97f4a7c15
	mixed = (mixed ^ mixed>>30) * 0xbf58476d1ce4e5b9
	mixed = (mixed ^ mixed>>27) * 0x94d049bb133111eb
	return mixed ^ mixed>>31
}

// FamilyCache caches the hash of each model's usage.GetModelFamily. The zero value is ready to use.
type FamilyCache struct{ hashByModel map[string]uint64 }

// GetHash returns the hash of a record's model family.
func (c *FamilyCache) GetHash(record *usage.Record) uint64 {
	model := record.GetText(usage.Model)
	hash, found := c.hashByModel[model]
	if !found {
		if c.hashByModel == nil {
			c.hashByModel = map[string]uint64{}
		}
		hash = xxh3.HashString(usage.GetModelFamily(model))
		c.hashByModel[strings.Clone(model)] = hash
	}
	return hash
}

func hashText(text string) uint32 {
	if text == "" {
		return 0
	}
	return uint32(xxh3.HashString(text)) | 1
}

// AddRecord adds a record's signature to the group with key.
func (c *Corpus) AddRecord(key GroupKey, segment, row uint32, record *usage.Record) error {
	signature := Signature{
		MatchKeyHash: c.getShape(
			record,
			c.families.GetHash(record),
		),
		ContentHash:   record.ComputeFingerprint().ContentHash,
		Micros:        NormalizeDate(record.GetInt(usage.Timestamp), c.zone),
		Segment:       segment,
		Row:           row,
		HasBilledCost: record.HasField(usage.BilledCost),
		idKind:        record.GetIDKind(),
	}
	if !record.HasField(usage.Erased) { // A pseudonym matches any value.
		signature.Customer = hashText(record.GetText(usage.CustomerID))
		signature.User = hashText(record.GetText(usage.UserID))
		signature.idHash = hashText(record.GetText(usage.ID))
	}
	group := c.getGroup(key, signature.Micros)
	group.FirstMicros = min(group.FirstMicros, signature.Micros)
	group.LastMicros = max(group.LastMicros, signature.Micros)
	group.RowCount++
	group.hasSubSeconds = group.hasSubSeconds || signature.Micros%usage.MicrosPerSecond != 0
	signature.groupIndex = group.index
	c.buffer.AppendItem(signature.MatchKeyHash, signature)
	return c.buffer.SpillIfFull()
}

func (c *Corpus) getGroup(key GroupKey, timestampMicros int64) *Group {
	if c.lastGroup != nil && c.lastGroup.GroupKey == key {
		return c.lastGroup
	}
	group := c.groupByKey[key]
	if group == nil {
		key.Source = strings.Clone(key.Source)
		group = &Group{
			GroupKey:    key,
			FirstMicros: timestampMicros,
			LastMicros:  timestampMicros,
			index:       uint32(len(c.Groups)),
		}
		c.groupByKey[key] = group
		c.Groups = append(c.Groups, group)
	}
	c.lastGroup = group
	return group
}

// Discard removes the corpus's temporary file.
func (c *Corpus) Discard() { c.buffer.Discard() }

func (c *Corpus) visitPartitions(ctx context.Context, visit func([]Signature) error) error {
	var signatures []Signature
	for partition := range disk.PartitionCount {
		var err error
		signatures, err = c.buffer.ReadPartition(partition, signatures[:0])
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if err := visit(signatures); err != nil {
			return err
		}
	}
	return nil
}

// VisitMatchKeys calls visit for each match key, with one Series per group that has it. The series and any marks set on their
// rows are valid only during the call.
func (c *Corpus) VisitMatchKeys(ctx context.Context, visit func([]Series) error) error {
	var rowsByTime, rowsByPayer []*Signature
	var series []Series
	return c.visitPartitions(ctx, func(signatures []Signature) error {
		rowsByTime = rowsByTime[:0]
		for i := range signatures {
			rowsByTime = append(rowsByTime, &signatures[i])
		}
		slices.SortFunc(rowsByTime, compareByShape)
		rowsByPayer = append(rowsByPayer[:0], rowsByTime...)
		for start := 0; start < len(rowsByTime); {
			firstRow := rowsByTime[start]
			end := start + 1
			for end < len(rowsByTime) && rowsByTime[end].MatchKeyHash == firstRow.MatchKeyHash && rowsByTime[end].groupIndex == firstRow.groupIndex {
				end++
			}
			slices.SortFunc(rowsByPayer[start:end], compareByPayer)
			series = append(series, Series{
				Group:       c.Groups[firstRow.groupIndex],
				Rows:        rowsByTime[start:end],
				rowsByPayer: rowsByPayer[start:end],
			})
			if end == len(rowsByTime) || rowsByTime[end].MatchKeyHash != firstRow.MatchKeyHash {
				if err := visit(series); err != nil {
					return err
				}
				series = series[:0]
			}
			start = end
		}
		return nil
	})
}

func compareByShape(a, b *Signature) int {
	if a.MatchKeyHash != b.MatchKeyHash {
		return cmp.Compare(a.MatchKeyHash, b.MatchKeyHash)
	}
	if a.groupIndex != b.groupIndex {
		return cmp.Compare(a.groupIndex, b.groupIndex)
	}
	return compareByTime(a, b)
}

func compareByPayer(a, b *Signature) int {
	if a.getPayer() != b.getPayer() {
		return cmp.Compare(a.getPayer(), b.getPayer())
	}
	return compareByTime(a, b)
}

func compareByTime(a, b *Signature) int {
	if a.Micros != b.Micros {
		return cmp.Compare(a.Micros, b.Micros)
	}
	return cmp.Or(cmp.Compare(a.Segment, b.Segment), cmp.Compare(a.Row, b.Row))
}

func (s *Signature) getPayer() uint32 { return cmp.Or(s.Customer, s.User) }
