//go:build linux

package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

// measurementSample holds repeated measurements in one unit.
type measurementSample []float64

func (s *measurementSample) addDuration(duration time.Duration) { *s = append(*s, duration.Seconds()) }

func (s measurementSample) getMedian() float64 {
	sortedValues := slices.Sorted(slices.Values(s))
	return (sortedValues[(len(s)-1)/2] + sortedValues[len(s)/2]) / 2
}

// getP95 returns the 95th percentile by nearest rank.
func (s measurementSample) getP95() float64 {
	return slices.Sorted(slices.Values(s))[(95*len(s)+99)/100-1]
}

// measureRepeatedly calls measure repeatCount times and appends the timings.
func (s *measurementSample) measureRepeatedly(repeatCount int, measure func() (time.Duration, error)) error {
	for range repeatCount {
		elapsed, err := measure()
		if err != nil {
			return err
		}
		s.addDuration(elapsed)
	}
	return nil
}

type measurementUnit uint8

const (
	unitSeconds measurementUnit = iota
	unitPerSecond
	unitMebibytes
	unitBytesPerRequest
	unitCount
)

func (u measurementUnit) formatValue(value float64) string {
	switch {
	case u == unitSeconds && value < 1:
		return formatSignificantDigits(value*1000) + " ms"
	case u == unitSeconds:
		return formatSignificantDigits(value) + " s"
	case u == unitPerSecond:
		return formatThousands(int64(value)) + "/s"
	case u == unitMebibytes:
		return formatThousands(int64(value)>>20) + " MiB"
	case u == unitBytesPerRequest:
		return formatSignificantDigits(value) + " B"
	}
	return formatThousands(int64(value))
}

// formatSample formats the median, followed by the minimum and maximum if there are several values.
func (u measurementUnit) formatSample(sample measurementSample) string {
	switch len(sample) {
	case 0:
		return ""
	case 1:
		return u.formatValue(sample[0])
	}
	return fmt.Sprintf(
		"%s (%s to %s)",
		u.formatValue(sample.getMedian()),
		u.formatValue(slices.Min(sample)),
		u.formatValue(slices.Max(sample)),
	)
}

// formatSignificantDigits formats value with three significant digits, or two decimals if it is below 1.
func formatSignificantDigits(value float64) string {
	return strconv.FormatFloat(value, 'f', 2-int(min(2, math.Log10(max(value, 1)))), 64)
}

func formatThousands(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", formatThousands(n/1000), n%1000)
}

// formatCompactCount formats n in millions, such as 10M, if it is at least 1,000,000.
func formatCompactCount(n int64) string {
	if n >= 1e6 {
		return fmt.Sprintf("%gM", float64(n)/1e6)
	}
	return formatThousands(n)
}

func sleepWithContext(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err()
}
