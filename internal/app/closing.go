package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"tokenmargin/analytics/accounting"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/money"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// MonthCloser closes and reopens months.
type MonthCloser struct {
	store   *store.Store
	ledger  *ledger.Ledger
	configs *configRepository
	auditor *Auditor
	now     func() time.Time
}

// kindClosed is not a document kind, so that undo cannot modify a closed month.
const kindClosed = "closed"

func loadClosedMonths(ctx context.Context, dataStore *store.Store, configSource *config.Source) (err error) {
	configSource.ClosedMonths, err = dataStore.ListValues[*config.ClosedMonth](ctx, kindClosed)
	if err != nil {
		return err
	}
	var decodeGroup sync.WaitGroup
	errs := make([]error, len(configSource.ClosedMonths))
	for i, closedMonth := range configSource.ClosedMonths {
		decodeGroup.Go(func() { errs[i] = closedMonth.DecodeEntries() })
	}
	decodeGroup.Wait()
	return errors.Join(errs...)
}

// ParseMonth parses a user-supplied month such as 2026-03.
func ParseMonth(text string) (calendar.Month, error) {
	month, err := calendar.ParseMonth(strings.TrimSpace(text))
	if err != nil || month < 0 || month >= calendar.MaxDay.GetMonth() {
		return 0, usererror.Newf("%q is not a month; give one such as 2026-03", text)
	}
	return month, nil
}

// CloseMonth stores a month's figures as final. It returns them with the unresolved checks.
func (c *MonthCloser) CloseMonth(
	ctx context.Context,
	actor string,
	month calendar.Month,
) (monthEnd accounting.MonthCloseStatus, err error) {
	c.configs.editMutex.Lock()
	defer c.configs.editMutex.Unlock()
	var closedMonth *config.ClosedMonth
	now := c.now().UTC()
	err = c.ledger.ReadSnapshot(ctx, func(snapshot *ledger.Snapshot) error {
		monthEnd, err = accounting.ValidateMonthClose(snapshot, month, now)
		if err == nil {
			closedMonth, err = snapshot.CloseMonth(month, now, actor)
		}
		return err
	})
	if err == nil {
		err = closedMonth.DecodeEntries() // Verify that the data can be decoded before storing it.
	}
	if err != nil {
		return monthEnd, err
	}
	monthEnd.MarkClosed(closedMonth)
	event := c.auditor.NewEvent(actor, CloseEvent, "%s", DescribeClosing(monthEnd, c.ledger.GetConfig().Currency))
	return monthEnd, c.commitClosedMonth(ctx, month, closedMonth, event)
}

// DescribeClosing formats a closed month's totals as one sentence.
func DescribeClosing(monthEnd accounting.MonthCloseStatus, currency money.Currency) string {
	formatTotal := func(total money.Optional) string {
		if !total.Known {
			return "unknown"
		}
		return "of " + currency.FormatAmount(total.Amount)
	}
	return fmt.Sprintf(
		"Closed %s with revenue %s, COGS %s and a margin %s.",
		monthEnd.Month,
		formatTotal(monthEnd.Revenue),
		formatTotal(monthEnd.COGS),
		formatTotal(monthEnd.Margin),
	)
}

// ReopenMonth deletes a closed month's stored figures, so that reports use current data.
func (c *MonthCloser) ReopenMonth(ctx context.Context, actor string, month calendar.Month) error {
	c.configs.editMutex.Lock()
	defer c.configs.editMutex.Unlock()
	if c.ledger.GetConfig().FindClosedMonth(month) == nil {
		return usererror.Newf("%s is not closed; `tokenmargin months` lists the months that are", month)
	}
	return c.commitClosedMonth(ctx, month, nil, c.auditor.NewEvent(actor, CloseEvent, "Reopened %s.", month))
}

// commitClosedMonth stores closedMonth, or deletes the month if closedMonth is nil. The caller must hold editMutex.
func (c *MonthCloser) commitClosedMonth(
	ctx context.Context,
	month calendar.Month,
	closedMonth *config.ClosedMonth,
	event store.AuditEvent,
) error {
	var value any
	if closedMonth != nil { // A nil pointer in an interface is not a nil interface.
		value = closedMonth
	}
	err := c.store.PutValue(kindClosed, month.String(), value, event)
	if err != nil {
		// The commit may have succeeded despite the error, so reload. Return the original error.
		_ = c.configs.reloadConfig(ctx)
		return err
	}
	c.setClosedMonth(month, closedMonth)
	return nil
}

// setClosedMonth updates the ledger's config after a month is committed. The caller must hold editMutex.
func (c *MonthCloser) setClosedMonth(month calendar.Month, closedMonth *config.ClosedMonth) {
	configSource := c.ledger.GetConfig().Source
	configSource.ClosedMonths = slices.DeleteFunc(
		slices.Clone(configSource.ClosedMonths),
		func(closedMonth *config.ClosedMonth) bool { return closedMonth.Month == month },
	)
	if closedMonth != nil {
		configSource.ClosedMonths = append(configSource.ClosedMonths, closedMonth)
		slices.SortFunc(configSource.ClosedMonths, func(a, b *config.ClosedMonth) int { return int(a.Month - b.Month) })
	}
	c.ledger.SetConfig(config.New(configSource))
}
