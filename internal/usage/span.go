package usage

import (
	"strconv"
	"strings"
)

// SpanLinks locates a model call's span in its trace, so that a span that duplicates its usage is detected regardless
// of arrival order. Each value is a hash, and 0 means none.
type SpanLinks struct {
	Trace, SpanHash, Name uint64
	// MissingAncestor is the nearest ancestor that had not arrived when the span was read.
	MissingAncestor uint64
	// Ancestors are the known ancestor spans that are model calls. Descendants are the known descendant spans that are
	// not.
	Ancestors, Descendants []uint64
}

const spanLinkBase = 36

// String returns the value of the field Span.
func (l SpanLinks) String() string {
	var text []byte
	for _, group := range [][]uint64{{l.Trace, l.SpanHash, l.Name, l.MissingAncestor}, l.Ancestors, l.Descendants} {
		for _, hash := range group {
			text = strconv.AppendUint(text, hash, spanLinkBase)
			text = append(text, ' ')
		}
		text = append(text, '/')
	}
	return strings.TrimRight(string(text), " /")
}

// GetSpanLinks decodes the field Span, which r must have.
func (r *Record) GetSpanLinks() SpanLinks {
	var groups [3][]uint64
	for i, group := range strings.SplitN(r.GetText(Span), "/", len(groups)) {
		for token := range strings.FieldsSeq(group) {
			// The input comes from SpanLinks.String, so it is valid.
			hash, _ := strconv.ParseUint(token, spanLinkBase, 64)
			groups[i] = append(groups[i], hash)
		}
	}
	headerHashes := groups[0]
	return SpanLinks{
		Trace:           headerHashes[0],
		SpanHash:        headerHashes[1],
		Name:            headerHashes[2],
		MissingAncestor: headerHashes[3],
		Ancestors:       groups[1],
		Descendants:     groups[2],
	}
}

// GetTraceKey returns SpanLinks.Trace without decoding the rest.
func (r *Record) GetTraceKey() uint64 {
	token, _, _ := strings.Cut(r.GetText(Span), " ")
	key, _ := strconv.ParseUint(token, spanLinkBase, 64) // The input comes from SpanLinks.String, so it is valid.
	return key
}
