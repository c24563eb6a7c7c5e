// Package tasks reports the cost per passed task, compares two variants or periods, and computes the break-even
// escalation rate of cascades.
package tasks

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// scanPaddingDays is the number of days scanned before and after the period. A task truncated at the period boundary
// would appear too cheap or failed.
const scanPaddingDays = 7

const requiredFields usage.FieldSet = 1<<usage.TaskID | 1<<usage.TaskPassed | 1<<usage.Attempt | 1<<usage.Variant | 1<<usage.ReviewMinutes | 1<<usage.LatencyMillis

// taskLabels holds the labels of a task's first attempt.
type taskLabels struct{ feature, model, variant string }

type taskFlags uint8

const (
	flagInScope taskFlags = 1 << iota
	flagAfterSplit
	flagFirstAttemptSeen
	flagCacheHit
	flagHasOutcome
	flagPassed
	flagRetried
	flagEscalated
)

// taskState is small and has no pointers, because there can be millions.
type taskState struct {
	cost         money.Amount
	requestCount int64
	labelIndex   int32
	// latencyMillis is the sum of the calls' latencies, or -1 if any is unknown.
	latencyMillis int32
	// extrasIndex is an index into taskScanner.extras, or 0 if the task has no extras.
	extrasIndex int32
	lastDay     calendar.Day
	flags       taskFlags
}

func (t *taskState) hasFlag(flag taskFlags) bool { return t.flags&flag != 0 }

type taskExtras struct {
	escalationCost, reviewMinutes money.Amount
	unpricedCount                 int64
}

// callKind holds the labels and flags that a request kind contributes to its task.
type callKind struct {
	labelIndex int32
	flags      taskFlags
}

// taskScanner groups requests into tasks.
type taskScanner struct {
	scope     *analytics.Scope
	splitDay  calendar.Day
	tasks     []taskState
	extras    []taskExtras
	indexByID map[uint64]int32
	// lastTaskByPayer avoids most lookups in indexByID, because a payer's consecutive calls usually belong to the same
	// task.
	lastTaskByPayer []taskRef
	kinds           ledger.ByKind[callKind]
	labelSets       []taskLabels
	indexByLabels   map[taskLabels]int32
}

type taskRef struct {
	id    uint64
	index int32
}

// scanTasks aggregates the tasks that began in scope, separating those that began on or after splitDay. Callers must
// not modify the result.
func scanTasks(ctx context.Context, scope *analytics.Scope, splitDay calendar.Day) (groupList, error) {
	if loggedFields, err := scope.GetLoggedFields(ctx); err != nil || !loggedFields.HasField(usage.TaskID) {
		return nil, err
	}
	from := max(scope.From, scope.FirstDay)
	until := min(scope.Until, scope.LastDay+1)
	cacheKey := fmt.Sprintf("tasks %q %q %d %d %d", scope.Plan, scope.Customer, from, until, splitDay)
	from -= scanPaddingDays
	until += scanPaddingDays
	return ledger.ComputeIncremental(
		ctx,
		scope.Snapshot,
		cacheKey,
		from,
		until,
		func(end calendar.Day) (*scanCheckpoint, error) {
			scanner := newTaskScanner(scope, splitDay)
			err := scanner.scanDays(ctx, from, end, nil)
			return scanner.createCheckpoint(end - scanPaddingDays), err
		},
		func(checkpoint *scanCheckpoint, start calendar.Day) (groupList, error) {
			scanner := checkpoint.restoreScanner(scope)
			isReopened := false
			err := scanner.scanDays(ctx, start, until, func(id uint64) {
				isReopened = isReopened || checkpoint.hasEnded(id)
			})
			// A task resumed after it was treated as ended. The checkpoint lacks its state, so rescan from the start.
			if isReopened && err == nil {
				scanner = newTaskScanner(scope, splitDay)
				checkpoint = &scanCheckpoint{}
				err = scanner.scanDays(ctx, from, until, nil)
			}
			return append(scanner.buildGroups(), checkpoint.endedGroups...), err
		},
	)
}

func newTaskScanner(scope *analytics.Scope, splitDay calendar.Day) *taskScanner {
	return &taskScanner{
		scope:         scope,
		splitDay:      splitDay,
		extras:        make([]taskExtras, 1),
		indexByID:     map[uint64]int32{},
		indexByLabels: map[taskLabels]int32{},
	}
}

// scanDays processes the requests in [from, until) and calls onNewTask, if not nil, for each new task ID.
func (s *taskScanner) scanDays(ctx context.Context, from, until calendar.Day, onNewTask func(id uint64)) error {
	scope := s.scope
	return scope.ScanRequests(ctx, from, until, requiredFields, func(request *ledger.Request) {
		if request.TaskHash != 0 && (scope.Customer == "" || request.Account == scope.Accounts[0]) {
			previousCount := len(s.tasks)
			s.addRequest(request)
			if onNewTask != nil && len(s.tasks) > previousCount {
				onNewTask(request.TaskHash)
			}
		}
	})
}

func (s *taskScanner) getOrCreateTask(request *ledger.Request, kind *callKind) *taskState {
	if missingCount := request.Payer.Index + 1 - len(s.lastTaskByPayer); missingCount > 0 {
		s.lastTaskByPayer = append(s.lastTaskByPayer, make([]taskRef, missingCount)...)
	}
	lastTask := &s.lastTaskByPayer[request.Payer.Index]
	if lastTask.id == request.TaskHash {
		return &s.tasks[lastTask.index]
	}
	index, exists := s.indexByID[request.TaskHash]
	if !exists {
		task := taskState{labelIndex: kind.labelIndex}
		if s.scope.ContainsRequest(request) {
			task.flags |= flagInScope
		}
		if request.Day >= s.splitDay {
			task.flags |= flagAfterSplit
		}
		index = int32(len(s.tasks))
		s.tasks = append(s.tasks, task)
		s.indexByID[request.TaskHash] = index
	}
	*lastTask = taskRef{id: request.TaskHash, index: index}
	return &s.tasks[index]
}

func (s *taskScanner) addRequest(request *ledger.Request) {
	kind := s.kinds.GetOrCreate(request, s.classifyRequest)
	task := s.getOrCreateTask(request, kind)
	cost := request.GetCost()
	s.updateLabels(task, request, kind)
	task.lastDay = request.Day
	task.cost = task.cost.Add(cost)
	task.requestCount += request.CoreCounts[usage.Requests]
	task.flags |= kind.flags
	switch request.TaskPassed {
	case 0:
		task.flags |= flagHasOutcome
	case 1:
		task.flags |= flagHasOutcome | flagPassed
	}
	switch {
	case request.IsPart() || task.latencyMillis < 0:
	case request.IsAggregate || request.LatencyMillis < 0:
		task.latencyMillis = -1
	default:
		task.latencyMillis = int32(min(int64(task.latencyMillis)+int64(request.LatencyMillis), math.MaxInt32))
	}
	if kind.flags == flagEscalated || request.IsUnpriced() || !request.GetReviewMinutes().IsZero() {
		if task.extrasIndex == 0 {
			task.extrasIndex = int32(len(s.extras))
			s.extras = append(s.extras, taskExtras{})
		}
		extras := &s.extras[task.extrasIndex]
		extras.reviewMinutes = extras.reviewMinutes.Add(request.GetReviewMinutes())
		if kind.flags == flagEscalated {
			extras.escalationCost = extras.escalationCost.Add(cost)
		}
		if request.IsUnpriced() {
			extras.unpricedCount += max(request.CoreCounts[usage.Requests], 1)
		}
	}
}

// updateLabels labels a task from its first attempt, which can be ordered after a retry if timestamps are coarse. An
// empty feature or variant is filled from other calls.
func (s *taskScanner) updateLabels(task *taskState, request *ledger.Request, kind *callKind) {
	primaryIndex := task.labelIndex
	fallbackIndex := kind.labelIndex
	if !task.hasFlag(flagFirstAttemptSeen) && kind.flags == 0 && !request.IsPart() {
		primaryIndex, fallbackIndex, task.flags = fallbackIndex, primaryIndex, task.flags|flagFirstAttemptSeen
		if request.CoreCounts[usage.CacheReadTokens] > 0 {
			task.flags |= flagCacheHit
		}
	}
	task.labelIndex = primaryIndex
	if primaryIndex != fallbackIndex {
		primary := s.labelSets[primaryIndex]
		fallback := s.labelSets[fallbackIndex]
		mergedLabels := (taskLabels{
			feature: cmp.Or(primary.feature, fallback.feature),
			model:   primary.model,
			variant: cmp.Or(primary.variant, fallback.variant),
		})
		if mergedLabels != primary {
			task.labelIndex = s.internLabels(mergedLabels)
		}
	}
}

func (s *taskScanner) classifyRequest(request *ledger.Request) *callKind {
	flagsByAttempt := map[string]taskFlags{"retry": flagRetried, "escalation": flagEscalated}
	return &callKind{
		labelIndex: s.internLabels(taskLabels{
			feature: request.Kind.Feature,
			model:   request.Kind.Model,
			variant: request.Kind.Variant,
		}),
		flags: flagsByAttempt[request.Kind.Attempt],
	}
}

func (s *taskScanner) internLabels(labels taskLabels) int32 {
	if _, exists := s.indexByLabels[labels]; !exists {
		s.indexByLabels[labels], s.labelSets = int32(len(s.labelSets)), append(s.labelSets, labels)
	}
	return s.indexByLabels[labels]
}
