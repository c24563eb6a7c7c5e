package configfile

import (
	"github.com/goccy/go-yaml/token"

	"tokenmargin/internal/usererror"
)

// These limits far exceed any real document. maxValues also stops unbounded alias expansion.
const (
	MaxBytes  = 1 << 20
	maxValues = 200_000
	maxDepth  = 64
	// maxTextBytes limits the total size of all scalars after alias expansion.
	maxTextBytes = 4 * MaxBytes
)

// These limits bound the YAML library's allocations and its quadratic-time code paths.
const (
	maxTokens    = 250_000
	maxPathBytes = 1 << 28
	// maxKeys limits the keys per mapping and the YAML documents per file.
	maxKeys = 200
	// maxTokenMoves limits empty value count × token count: the parser shifts its token slice to insert each null.
	maxTokenMoves = 1 << 30
)

// checkTextLimits rejects text that exceeds MaxBytes, maxDepth or maxTokens, before it reaches the lexer.
func checkTextLimits(text []byte) error {
	switch {
	case len(text) > MaxBytes:
		return usererror.Newf("the document has %d bytes; the limit is %d", len(text), MaxBytes)
	case measureNestingDepth(text) > maxDepth:
		return usererror.Newf("the document nests more than %d levels deep", maxDepth)
	case estimateTokenCount(text) > maxTokens:
		return usererror.Newf(
			"the document has too many keys, values or levels: the limit is %d tokens, punctuation included; split it",
			maxTokens,
		)
	}
	return nil
}

// estimateTokenCount estimates the lexer's token count from each YAML indicator and its possible adjacent scalars.
func estimateTokenCount(text []byte) (tokenCount int) {
	for i, character := range text {
		switch character {
		case ':': // Three tokens, plus two wrapper tokens that the parser adds.
			tokenCount += 5
		case ',', '[', '{', '&', '*', '!', '?', '|', '>', '#', '%':
			tokenCount += 2
		case ']', '}', '"', '\'':
			tokenCount++
		case '-', '.': // These are not indicators inside a word or a number.
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] == character {
				tokenCount += 2
			}
		}
	}
	return tokenCount
}

// checkTokenLimits rejects tokens that exceed maxPathBytes, maxKeys or maxTokenMoves, before they reach the parser.
func checkTokenLimits(tokens token.Tokens) error {
	if estimatePathBytes(tokens) > maxPathBytes {
		return usererror.Newf("the document nests too many levels deep, or has too long a key, for its size")
	}
	if excessKey := findExcessKey(tokens); excessKey != nil {
		return usererror.Newf(
			"the document has more than %d keys in one mapping, or as many `---` lines, by line %d; remove the unknown keys",
			maxKeys,
			excessKey.Position.Line,
		)
	}
	if countEmptyValues(tokens)*len(tokens) > maxTokenMoves {
		return usererror.Newf("the document has too many empty values for its size; remove their keys")
	}
	return nil
}

// findExcessKey returns the first key or document marker that exceeds maxKeys, or nil. It counts only block mappings,
// since the parser reads a flow mapping in linear time.
func findExcessKey(tokens token.Tokens) *token.Token {
	type blockMapping struct{ column, keyCount int }
	var openMappings []blockMapping
	var flowDepth, documentCount int
	var lineStart *token.Token // The first token of the key, including any anchor or tag.
	for _, t := range tokens {
		if lineStart == nil || lineStart.Position.Line != t.Position.Line || lineStart.Type == token.SequenceEntryType {
			lineStart = t
		}
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			flowDepth++
		case token.SequenceEndType, token.MappingEndType:
			flowDepth = max(0, flowDepth-1)
		case token.DocumentHeaderType, token.DocumentEndType:
			documentCount++
			if documentCount > maxKeys {
				return t
			}
		case token.SequenceEntryType, token.MappingValueType, token.MappingKeyType:
			if flowDepth > 0 {
				continue
			}
			column := lineStart.Position.Column
			for len(openMappings) > 0 && openMappings[len(openMappings)-1].column > column {
				openMappings = openMappings[:len(openMappings)-1]
			}
			if t.Type == token.SequenceEntryType {
				continue
			}
			if len(openMappings) == 0 || openMappings[len(openMappings)-1].column < column {
				openMappings = append(openMappings, blockMapping{column: column})
			}
			openMappings[len(openMappings)-1].keyCount++
			if openMappings[len(openMappings)-1].keyCount > maxKeys {
				return t
			}
		}
	}
	return nil
}

// countEmptyValues returns an upper bound: it also counts values that start on the next line.
func countEmptyValues(tokens token.Tokens) (emptyCount int) {
	var openBrackets []token.Type
	for _, t := range tokens {
		nextType := t.NextType()
		isEntryEnd := nextType == token.CollectEntryType || nextType == token.MappingEndType
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			openBrackets = append(openBrackets, t.Type)
		case token.SequenceEndType, token.MappingEndType:
			openBrackets = openBrackets[:max(0, len(openBrackets)-1)]
		case token.MappingValueType, token.SequenceEntryType, token.MappingKeyType:
			if t.Next == nil || isEntryEnd || nextType == token.CommentType || t.Next.Position.Line > t.Position.Line {
				emptyCount++
			}
		}
		isFlowKeyStart := t.Type == token.MappingStartType ||
			t.Type == token.CollectEntryType && len(openBrackets) > 0 &&
				openBrackets[len(openBrackets)-1] == token.MappingStartType
		if isFlowKeyStart && !isEntryEnd && t.Next != nil && t.Next.NextType() != token.MappingValueType {
			emptyCount++ // A flow key without a value, as in {a, b}.
		}
	}
	return emptyCount
}

// measureNestingDepth returns the maximum bracket depth of text, which bounds the parser's recursion.
func measureNestingDepth(text []byte) (peakDepth int) {
	depth := 0
	for _, character := range text {
		switch character {
		case '[', '{':
			depth++
		case ']', '}':
			depth = max(0, depth-1)
		}
		peakDepth = max(peakDepth, depth)
	}
	return peakDepth
}

// estimatePathBytes returns an upper bound on the parser's memory for paths: it stores each node's full path as a
// string.
func estimatePathBytes(tokens token.Tokens) int {
	var flowDepth, depth, maxKeyLength int
	hasExplicitKeys := false
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			flowDepth++
		case token.SequenceEndType, token.MappingEndType:
			flowDepth = max(0, flowDepth-1)
		case token.MappingKeyType:
			hasExplicitKeys = true
		}
		if hasExplicitKeys || t.NextType() == token.MappingValueType {
			maxKeyLength = max(maxKeyLength, len(t.Value))
		}
		if flowDepth > 0 {
			depth = max(depth, flowDepth)
		} else if t.Type == token.SequenceEntryType || t.Type == token.MappingKeyType || t.NextType() == token.MappingValueType {
			// Each block level increases the indentation, so the column bounds the depth.
			depth = max(depth, t.Position.Column)
		}
	}
	return len(tokens) * depth * (maxKeyLength + len("[100000]"))
}
