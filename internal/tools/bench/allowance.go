//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"tokenmargin/internal/calendar"
)

const (
	allowanceCallsPerSecond, allowanceClientCount = 2000, 16
	restrictedPlans                               = `plans:
  - {name: free, default: true, limit: {meter: requests, at: 200}, guards: {requests_per_day: 50, requests_per_minute: 10}}
  - {name: pro, monthly_fee: 29, usage: [{meter: tokens, included: 2000000, price: 8, per: 1000000}], limit: {meter: cost, at: 15, action: downshift, to: claude-haiku-4-5}}`
)

// benchmarkAllowance measures allowance API latency during steady ingestion. The dataset ends with the previous month,
// so that current billing cycles include some of its usage.
func (b *benchmarkRunner) benchmarkAllowance(ctx context.Context) error {
	config := newStandardConfig(b.requestCount)
	config.EndMonth = calendar.GetDay(time.Now().UTC()).GetMonth() - 1
	dataset, err := b.loadDataset(ctx, "until-"+config.EndMonth.String(), config)
	if err != nil {
		return err
	}
	return b.withLoadedServer(ctx, dataset, func(server *serverProcess) error {
		_, err := server.timeRequest(
			ctx,
			http.MethodPost,
			"/api/v1/imports?name=plans.yaml",
			[]byte(restrictedPlans),
			nil,
		)
		if err != nil {
			return err
		}
		server.dateOverride = []byte(time.Now().UTC().Format(time.DateOnly))
		err = errors.Join(server.verifyAllowanceIsCurrent(ctx), server.verifyTotals(ctx, dataset.Totals))
		if err != nil {
			return err
		}
		b.addPassedCheck("An allowance counts the requests that were acknowledged just before")
		var p50, p99 measurementSample
		for range b.runCount {
			var ingestGroup sync.WaitGroup
			var ingestErr error
			ingestGroup.Go(func() { _, ingestErr = server.sendSteadyLoad(ctx) })
			latencies, err := server.measureAllowanceLatency(ctx)
			ingestGroup.Wait()
			if err != nil || ingestErr != nil {
				return errors.Join(err, ingestErr)
			}
			slices.Sort(latencies)
			p50 = append(p50, latencies.getMedian())
			p99 = append(p99, latencies[len(latencies)*99/100])
		}
		label := fmt.Sprintf(
			"Allowance at %s calls a second, while ingesting %s requests a second: ",
			formatThousands(allowanceCallsPerSecond),
			formatThousands(steadyRequestsPerSecond),
		)
		b.addLimit(label+"p50", unitSeconds, p50, 0)
		b.addLimit(label+"p99", unitSeconds, p99, 0.005)
		return nil
	})
}

// measureAllowanceLatency calls the allowance API on a fixed schedule and measures each latency from the call's
// scheduled time.
func (p *serverProcess) measureAllowanceLatency(ctx context.Context) (measurementSample, error) {
	latencies := make([]measurementSample, allowanceClientCount)
	errs := make([]error, allowanceClientCount)
	templatePool := getTemplates()
	var clientGroup sync.WaitGroup
	start := time.Now()
	for i := range allowanceClientCount {
		clientGroup.Go(func() {
			for scheduledOffset := time.Duration(i) * time.Second / allowanceCallsPerSecond; scheduledOffset < pollDuration && errs[i] == nil; scheduledOffset += allowanceClientCount * time.Second / allowanceCallsPerSecond {
				time.Sleep(time.Until(start.Add(scheduledOffset)))
				_, errs[i] = p.timeGet(
					ctx,
					"/api/v1/customers/"+cmp.Or(
						templatePool[rand.IntN(len(templatePool))].CustomerID,
						"newcomer",
					)+"/allowance",
					nil,
				)
				latencies[i].addDuration(time.Since(start) - scheduledOffset)
			}
		})
	}
	clientGroup.Wait()
	return slices.Concat(latencies...), errors.Join(errs...)
}

func (p *serverProcess) verifyAllowanceIsCurrent(ctx context.Context) error {
	var response struct{ Limit struct{ Used string } }
	batch := newBatch(1)
	newCustomerTemplate := *batch.templates[0]
	newCustomerTemplate.jsonAfterID = bytes.Replace(
		newCustomerTemplate.jsonAfterID,
		[]byte(`"customer_id":"`),
		[]byte(`"customer_id":"new-`),
		1,
	)
	batch.templates[0] = &newCustomerTemplate
	if newCustomerTemplate.CustomerID == "" {
		return p.verifyAllowanceIsCurrent(ctx)
	}
	if _, err := p.postBatch(ctx, batch); err != nil {
		return err
	}
	_, err := p.timeGet(ctx, "/api/v1/customers/new-"+newCustomerTemplate.CustomerID+"/allowance", &response)
	return errors.Join(err, verifyEqual("the requests in a new customer's allowance", response.Limit.Used, "1"))
}
