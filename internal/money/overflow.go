package money

// CatchOverflow runs compute and returns its error, or ErrRange if its arithmetic overflowed. Every entry point that
// computes with users' amounts runs inside it.
//
// Arithmetic abandons the computation by panicking with ErrRange, because an error result on each addition would slow
// the ledger's inner loops.
func CatchOverflow(compute func() error) (err error) {
	defer func() {
		switch cause := recover(); cause {
		case nil:
		case ErrRange:
			err = ErrRange
		default:
			panic(cause)
		}
	}()
	return compute()
}
