package index

import "tokenmargin/internal/usage"

// Entry locates one row.
type Entry struct {
	// Key is the upper 64 bits of the row's identity hash. Equal keys do not guarantee equal identities.
	Key uint64
	// CheckBits holds 35 bits of the row's content hash and its repeatable flag. The higher bits hold the KeyKind,
	// which is not stored in a run.
	CheckBits    uint64
	Segment, Row uint32
}

// KeyKind identifies the fields from which an entry's key was computed.
type KeyKind uint8

// Key kinds.
const (
	// IDKey is computed from the id and, for a short id, the timestamp.
	IDKey KeyKind = iota
	// UntimedIDKey is computed from a short id whose record has only an arrival time.
	UntimedIDKey
	// ContentKey is computed from all content of a record without an id.
	ContentKey
	// AggregateKey is computed from the period and dimensions of an aggregate record.
	AggregateKey
	// BatchKey is computed from the live batch key of a record without an id.
	BatchKey
	// TraceKey is a span's trace hash. It is the row's second entry.
	TraceKey
)

const checkBitCount = 64 - offsetBits

// NewEntry returns the entry of a row, given its record and that record's fingerprint.
func NewEntry(record *usage.Record, fingerprint usage.Fingerprint, segment, row uint32) Entry {
	check := fingerprint.ContentHash >> (offsetBits + 1) << 1
	if fingerprint.IsRepeatable {
		check |= 1
	}
	return Entry{
		Key:       fingerprint.IdentityHash.Hi,
		CheckBits: check | uint64(getKind(record))<<checkBitCount,
		Segment:   segment,
		Row:       row,
	}
}

// NewTraceEntry returns the second entry of a row that has the field usage.Span.
func NewTraceEntry(record *usage.Record, segment, row uint32) Entry {
	return Entry{Key: record.GetTraceKey(), CheckBits: uint64(TraceKey) << checkBitCount, Segment: segment, Row: row}
}

func getKind(record *usage.Record) KeyKind {
	switch {
	case record.HasField(usage.TimeAssumed) && record.GetIDKind() == usage.ShortID:
		return UntimedIDKey
	case record.HasField(usage.ID):
		return IDKey
	case record.HasField(usage.BatchKey):
		return BatchKey
	case record.HasField(usage.SumPromptTokens):
		return AggregateKey
	}
	return ContentKey
}

// GetKind returns the key kind. It is valid only for an entry that was not read from a run.
func (e Entry) GetKind() KeyKind { return KeyKind(e.CheckBits >> checkBitCount) }

// GetContentHash is equal for rows with the same content.
func (e Entry) GetContentHash() uint64 { return e.CheckBits & (1<<checkBitCount - 1) }
