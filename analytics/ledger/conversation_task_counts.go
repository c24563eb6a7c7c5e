package ledger

import (
	"context"
	"slices"

	"tokenmargin/internal/store/query"
)

// countConversationsAndTasks recounts conversations and tasks. Like ScanRequests, it skips payers first seen after the
// snapshot was built.
func (b *snapshotBuilder) countConversationsAndTasks(ctx context.Context) error {
	snapshot := b.snapshot
	countQuery := &query.ConversationTaskQuery{TimeZone: snapshot.Config.TimeZone}
	ownerIndexByAccount := make(map[*Account]int32, len(snapshot.Accounts))
	accounts := []*Account{}
	b.forEachPayer(func(payer query.Payer, account *Account) {
		ownerIndex, exists := ownerIndexByAccount[account]
		if !exists || account.hasUnrelatedPayers() {
			ownerIndex = int32(len(accounts))
			accounts = append(accounts, account)
			ownerIndexByAccount[account] = ownerIndex
		}
		countQuery.AddPayer(payer, ownerIndex)
	})
	if slices.Contains(b.isInternalByDimensions, true) {
		countQuery.FeatureSourcePairs = map[[2]string]bool{}
		for dimensionsIndex, dimensions := range snapshot.Dimensions {
			if !b.isInternalByDimensions[dimensionsIndex] {
				countQuery.FeatureSourcePairs[[2]string{dimensions.Feature, dimensions.Source}] = true
			}
		}
	}
	counts, err := snapshot.Store.Reader.CountConversationsAndTasks(ctx, countQuery)
	if err != nil {
		return err
	}
	for _, account := range snapshot.Accounts {
		b.markDirty(account.index).conversationTaskCounts = nil
	}
	for _, dailyCount := range counts {
		account := b.getMutableAccount(accounts[dailyCount.OwnerIndex].index)
		account.conversationTaskCounts = append(account.conversationTaskCounts, conversationTaskCount{
			day:               dailyCount.Day,
			conversationCount: int32(dailyCount.ConversationCount),
			taskCount:         int32(dailyCount.TaskCount),
		})
	}
	return nil
}
