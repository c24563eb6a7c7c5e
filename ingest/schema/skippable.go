package schema

// SkippableError is the rejection of a file that contains nothing to import. In a directory or archive such a file is
// skipped. Other rejections are not, because skipping could lose usage.
type SkippableError struct {
	Err    error
	Reason string
}

func (e SkippableError) Error() string { return e.Err.Error() }

func (e SkippableError) Unwrap() error { return e.Err }
