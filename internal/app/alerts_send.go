package app

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"

	"tokenmargin/analytics/alert"
	"tokenmargin/internal/store"
	"tokenmargin/internal/webhook"
)

// RunAlertLoop checks the rules every interval and sends due messages until ctx is cancelled.
func (a *Alerts) RunAlertLoop(ctx context.Context, interval time.Duration, sender webhook.Sender) {
	const idleFactor = 20 // Limit checks to about 5% of the time, regardless of ledger size.
	if state, err := a.GetAlertState(ctx); err == nil {
		for _, destination := range state.Destinations {
			if destination.PauseReason != "" {
				slog.Warn(
					"a destination of alerts is paused; resume it on the alerts page",
					"destination",
					destination.Name,
					"because",
					destination.PauseReason,
				)
			}
		}
	}
	for nextCheckAt := time.Now(); ctx.Err() == nil; {
		var checkErr error
		if start := time.Now(); !start.Before(nextCheckAt) {
			checkErr = a.checkAlertsWithRecover(ctx)
			nextCheckAt = time.Now().Add(max(interval, idleFactor*time.Since(start)))
		}
		sendErr := a.SendAlerts(ctx, sender)
		state, err := a.GetAlertState(ctx)
		delay := time.Until(nextCheckAt)
		err = errors.Join(checkErr, sendErr, err)
		if err == nil {
			now := a.now()
			delay = state.GetNextDueTime(now.Add(delay)).Sub(now)
		} else if ctx.Err() == nil {
			slog.Error("could not check or send alerts", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(delay):
		}
	}
}

// checkAlertsWithRecover calls CheckAlerts and converts a panic to an error, so that it does not terminate the server.
func (a *Alerts) checkAlertsWithRecover(ctx context.Context) (err error) {
	defer func() {
		if panicValue := recover(); panicValue != nil {
			err = fmt.Errorf("panic: %v\n%s", panicValue, debug.Stack())
		}
	}()
	return a.CheckAlerts(ctx)
}

// SendAlerts attempts to deliver the due messages. Delivery failures are stored on the destination rather than
// returned.
func (a *Alerts) SendAlerts(ctx context.Context, sender webhook.Sender) error {
	state, err := a.GetAlertState(ctx)
	if err != nil {
		return err
	}
	var senderGroup errgroup.Group
	for _, destination := range state.Destinations {
		if len(destination.Outbox) > 0 {
			senderGroup.Go(func() error { return a.sendToDestination(ctx, sender, destination.Name) })
		}
	}
	return senderGroup.Wait()
}

func (a *Alerts) sendToDestination(ctx context.Context, sender webhook.Sender, name string) error {
	for {
		var endpoint webhook.Endpoint
		var message *webhook.Message
		err := a.updateDestination(ctx, name, func(destination *alert.Destination) {
			endpoint = destination.Endpoint
			message = destination.BeginAttempt(a.now(), sender.BaseURL)
		})
		if message == nil || err != nil {
			return err
		}
		failure := sender.SendMessage(ctx, endpoint, message, a.now())
		if failure != nil && ctx.Err() != nil { // Do not record a failure caused by server shutdown.
			return ctx.Err()
		}
		err = a.updateDestination(context.WithoutCancel(ctx), name, func(destination *alert.Destination) {
			destination.FinishAttempt(message.ID, failure, a.now())
		})
		if failure != nil {
			slog.Warn(
				"could not deliver an alert",
				"destination",
				name,
				"message",
				message.ID,
				"because",
				failure.Reason,
			)
		}
		if failure != nil || err != nil {
			return err
		}
	}
}

// updateDestination applies update to the named destination. It does nothing if the destination was removed.
func (a *Alerts) updateDestination(ctx context.Context, name string, update func(*alert.Destination)) error {
	return a.updateAlertState(ctx, func(state *alert.State) ([]store.AuditEvent, error) {
		if destination, _ := state.FindDestination(name); destination != nil {
			update(destination)
		}
		return nil, nil
	})
}

// SendTestAlert immediately sends a test message, even to a paused destination, and returns the delivery failure, if
// any.
func (a *Alerts) SendTestAlert(
	ctx context.Context,
	sender webhook.Sender,
	actor, name string,
) (*webhook.Failure, error) {
	state, err := a.GetAlertState(ctx)
	if err != nil {
		return nil, err
	}
	destination, err := state.FindDestination(name)
	if err != nil {
		return nil, err
	}
	// Store the audit event first, because a sent message cannot be rolled back.
	err = a.store.PutValues(nil, a.auditor.NewEvent(actor, AlertEvent, "Tested the destination %s", name))
	if err != nil {
		return nil, err
	}
	failure := sender.SendMessage(ctx, destination.Endpoint, alert.NewTestMessage(a.now(), sender.BaseURL), a.now())
	return failure, a.updateDestination(ctx, name, func(destination *alert.Destination) {
		destination.RecordAttempt(failure, a.now())
	})
}
