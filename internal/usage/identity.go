package usage

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"
)

// UniqueIDLength is the minimum length at which an id is assumed to be unique. Shorter ids are often row numbers or
// values such as "chatcmpl-417".
const UniqueIDLength = 16

// Fingerprint identifies a record for deduplication. It depends only on stored fields, so it can be recomputed from
// Parquet. The index stores fingerprints, so changing them, or the order of existing fields, requires a new storage
// format.
type Fingerprint struct {
	// IdentityHash is equal for records that may be the same request.
	IdentityHash xxh3.Uint128
	// ContentHash is equal for records with identical content.
	ContentHash uint64
	// IsRepeatable is true for a record without an id. Identical such records in one input are all counted, because
	// distinct requests can have equal values.
	IsRepeatable bool
}

const (
	textFields FieldSet = AllFields >> firstTextField << firstTextField
	// An aggregate record is identified by its period and dimensions, not by its amounts.
	aggregateIdentityFields = textFields | 1<<Timestamp | 1<<SumPromptTokens
)

// ComputeFingerprint returns r's fingerprint, or the original fingerprint if r is erased.
func (r *Record) ComputeFingerprint() Fingerprint {
	if r.HasField(Erased) {
		if fingerprint, ok := parseFingerprint(r.GetText(Erased)); ok {
			return fingerprint
		}
	}
	fields := r.getContentFields()
	contentHash := r.hashFields(fields)
	fingerprint := Fingerprint{ContentHash: contentHash.Lo, IsRepeatable: !r.HasField(ID)}
	switch id := r.GetText(ID); {
	case len(id) >= UniqueIDLength:
		fingerprint.IdentityHash = xxh3.HashString128Seed(id, uint64(r.GetInt(ResponsePart)))
	case id != "":
		fingerprint.IdentityHash = r.hashFields(fields & (1<<ID | 1<<Timestamp | 1<<ResponsePart))
	case r.HasField(BatchKey):
		fingerprint.IdentityHash = r.hashFields(1 << BatchKey)
	case r.HasField(SumPromptTokens):
		fingerprint.IdentityHash = r.hashFields(fields & aggregateIdentityFields)
	default:
		fingerprint.IdentityHash = contentHash
	}
	return fingerprint
}

// getContentFields returns the fields of the content hash. It excludes an arrival time, because a retry of the same
// record arrives later.
func (r *Record) getContentFields() FieldSet {
	fields := r.presentFields & PublicFields
	if r.HasField(TimeAssumed) && r.presentFields&(1<<ID|1<<BatchKey) != 0 {
		fields &^= 1 << Timestamp
	}
	return fields
}

// HasSameContent reports whether r and other have equal values in all public fields.
func (r *Record) HasSameContent(other *Record) bool {
	fields := r.getContentFields()
	return fields == other.getContentFields() && r.hasEqualFields(other, fields)
}

func (r *Record) hashFields(fields FieldSet) xxh3.Uint128 {
	encodedValues, namesHash := r.appendValues(make([]byte, 0, 320), fields)
	return xxh3.Hash128(binary.LittleEndian.AppendUint64(encodedValues, namesHash))
}

// IDKind classifies a record's id by how reliably it identifies one call.
type IDKind uint8

// The kinds of id. Each is one bit, so that a set of kinds is an IDKind too.
const (
	NoID IDKind = 1 << iota
	// ShortID has fewer than UniqueIDLength bytes.
	ShortID
	// LongID is an application's or a tool's id, which several calls may share.
	LongID
	// ResponseID is a provider's id of one response.
	ResponseID

	AllIDKinds = NoID | ShortID | LongID | ResponseID
)

// GetIDKind classifies r's id.
func (r *Record) GetIDKind() IDKind {
	switch id := r.GetText(ID); {
	case id == "":
		return NoID
	case len(id) < UniqueIDLength:
		return ShortID
	case r.HasField(IDFromResponse) || IsResponseID(id):
		return ResponseID
	}
	return LongID
}
