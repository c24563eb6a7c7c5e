package ledger

// ByKind holds one value per request kind during one scan.
type ByKind[T any] []*T

// GetOrCreate returns the value for the request's kind, calling create on the kind's first occurrence.
func (values *ByKind[T]) GetOrCreate(request *Request, create func(*Request) *T) *T {
	kindIndex := request.Kind.Index
	if kindIndex >= len(*values) {
		*values = append(*values, make([]*T, kindIndex+1-len(*values))...)
	}
	if (*values)[kindIndex] == nil {
		(*values)[kindIndex] = create(request)
	}
	return (*values)[kindIndex]
}
