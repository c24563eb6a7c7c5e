package format

import "tokenmargin/internal/usage"

// maxLinks limits both the ancestors and the descendants in a stored call's span links.
const maxLinks = 8

// spanTree is an index of the spans available to a Reader.
type spanTree interface {
	// getSpan returns nil for a span that has not been received.
	getSpan(key uint64) *span
	listChildren(key uint64) []*span
}

// fileSpanTree is the spanTree of a file's pending spans.
type fileSpanTree struct {
	spanByKey     map[uint64]*span
	spansByParent map[uint64][]*span
}

func newFileSpanTree(spans []span, spanByKey map[uint64]*span) fileSpanTree {
	tree := fileSpanTree{spanByKey: spanByKey, spansByParent: map[uint64][]*span{}}
	for i := range spans {
		tree.spansByParent[spans[i].parentKey] = append(tree.spansByParent[spans[i].parentKey], &spans[i])
	}
	return tree
}

func (t fileSpanTree) getSpan(key uint64) *span { return t.spanByKey[key] }

func (t fileSpanTree) listChildren(key uint64) []*span { return t.spansByParent[key] }

// getSpanLinks returns the usage.Span value for call. The store uses it to match ancestor and descendant spans that
// arrive in another file or after a restart.
func getSpanLinks(tree spanTree, call *span) string {
	if call.traceHash == 0 || call.key == 0 {
		return ""
	}
	// Truncated hashes are sufficient to distinguish spans within one trace.
	const spanShift, nameShift = 16, 48
	links := usage.SpanLinks{Trace: call.traceHash, SpanHash: call.key >> spanShift, Name: call.nameHash >> nameShift}
	key := call.parentKey
	for depth := 0; key != 0 && depth < maxAncestorDepth; depth++ {
		ancestor := tree.getSpan(key)
		if ancestor == nil {
			links.MissingAncestor = key >> spanShift
			break
		}
		if ancestor.isCall && len(links.Ancestors) < maxLinks {
			links.Ancestors = append(links.Ancestors, key>>spanShift)
		}
		key = ancestor.parentKey
	}
	for queue := []uint64{call.key}; len(queue) > 0; queue = queue[1:] {
		for _, child := range tree.listChildren(queue[0]) {
			if !child.isCall && child.key != 0 && len(links.Descendants) < maxLinks {
				links.Descendants = append(links.Descendants, child.key>>spanShift)
				queue = append(queue, child.key)
			}
		}
	}
	return links.String()
}
