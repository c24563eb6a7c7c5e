package resolve

import (
	"cmp"
	"slices"

	"tokenmargin/internal/usage"
)

// maxScannedCalls is the maximum number of calls with one id that a record is compared with. Beyond it, only calls
// with the same model, prompt size and payer are found.
const maxScannedCalls = 64

// callIndex finds the call that a record belongs to, among the calls that share an id.
type callIndex[T any] struct {
	allCalls []*indexedCall[T]
	// callsByKey is nil if the capacity is at most maxScannedCalls.
	callsByKey map[callKey][]*indexedCall[T]
}

type indexedCall[T any] struct {
	record    *usage.Record
	value     T
	isClaimed bool
}

type callKey struct {
	model, payer string
	promptSize   int64
}

func getCallKey(record *usage.Record) callKey {
	return callKey{
		model:      record.GetText(usage.Model),
		payer:      cmp.Or(record.GetText(usage.CustomerID), record.GetText(usage.UserID)),
		promptSize: record.GetCounts().GetPromptTokens(),
	}
}

func newCallIndex[T any](capacity int) *callIndex[T] {
	index := &callIndex[T]{}
	if capacity > maxScannedCalls {
		index.callsByKey = map[callKey][]*indexedCall[T]{}
	}
	return index
}

func (i *callIndex[T]) addCall(record *usage.Record, value T) {
	call := &indexedCall[T]{record: record, value: value}
	i.allCalls = append(i.allCalls, call)
	if i.callsByKey != nil {
		key := getCallKey(record)
		i.callsByKey[key] = append(i.callsByKey[key], call)
	}
}

// searchCalls returns an unclaimed call that satisfies predicate, preferring one with identical content and then the
// most recently added.
func (i *callIndex[T]) searchCalls(record *usage.Record, predicate func(*usage.Record) bool) *indexedCall[T] {
	for len(i.allCalls) > 0 && i.allCalls[len(i.allCalls)-1].isClaimed {
		i.allCalls = i.allCalls[:len(i.allCalls)-1]
	}
	var latestCall *indexedCall[T]
	for _, calls := range [][]*indexedCall[T]{i.callsByKey[getCallKey(record)], i.allCalls} {
		for _, call := range slices.Backward(calls[max(0, len(calls)-maxScannedCalls):]) {
			if call.isClaimed || !predicate(call.record) {
				continue
			}
			if call.record.HasSameContent(record) {
				return call
			}
			latestCall = cmp.Or(latestCall, call)
		}
	}
	return latestCall
}

// findCall returns the value of a call whose record satisfies predicate.
func (i *callIndex[T]) findCall(record *usage.Record, predicate func(*usage.Record) bool) (value T, found bool) {
	call := i.searchCalls(record, predicate)
	if call == nil {
		return value, false
	}
	return call.value, true
}

// claimCall is like findCall, and excludes the returned call from later searches.
func (i *callIndex[T]) claimCall(record *usage.Record, predicate func(*usage.Record) bool) (value T, found bool) {
	call := i.searchCalls(record, predicate)
	if call == nil {
		return value, false
	}
	call.isClaimed = true
	return call.value, true
}
