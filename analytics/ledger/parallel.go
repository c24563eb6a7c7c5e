package ledger

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// GetWorkerCount returns the maximum number of goroutines that ForEachAccountBatch uses.
func GetWorkerCount() int { return runtime.GOMAXPROCS(0) }

// ForEachAccountBatch calls visit concurrently for batches of accounts. worker is the goroutine's index, for
// per-worker results; startIndex is the index of the batch's first account.
func ForEachAccountBatch(accounts []*Account, visit func(worker, startIndex int, batch []*Account)) {
	const batchSize = 512
	if len(accounts) <= batchSize {
		visit(0, 0, accounts)
		return
	}
	var nextIndex atomic.Int64
	var workers sync.WaitGroup
	var panicValue atomic.Pointer[any]
	for worker := range GetWorkerCount() {
		workers.Go(func() {
			defer func() { // Propagate a panic to the calling goroutine, where the server can recover it.
				if cause := recover(); cause != nil {
					panicValue.Store(&cause)
				}
			}()
			for {
				startIndex := int(nextIndex.Add(batchSize)) - batchSize
				if startIndex >= len(accounts) {
					return
				}
				visit(worker, startIndex, accounts[startIndex:min(startIndex+batchSize, len(accounts))])
			}
		})
	}
	workers.Wait()
	if cause := panicValue.Load(); cause != nil {
		panic(*cause)
	}
}
