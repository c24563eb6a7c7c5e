//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/internal/money"
)

// resultRow maps column names to the values of a row or summary from either engine.
type resultRow map[string]json.RawMessage

type reportResult struct {
	Summary resultRow
	Rows    []resultRow
}

// getNormalizedValue returns the value of column without quotes and, for a number, without trailing zeros.
func (r resultRow) getNormalizedValue(column string) string {
	text := strings.Trim(string(r[column]), `"`)
	if number, err := money.Parse(text); err == nil {
		return number.String()
	}
	return text
}

func (r resultRow) buildKey(columns []string) (key string) {
	for _, column := range columns {
		key += r.getNormalizedValue(column) + " "
	}
	return key
}

// verifyRows compares peerRows with ownReport. The row with is_total = 1 is compared with ownReport.Summary.
func (c reportComparison) verifyRows(ownReport reportResult, peerRows string) error {
	var mismatches []error
	comparedColumns := map[string]bool{}
	matchedRowCount := 0
	for line := range strings.Lines(peerRows) {
		var peerRow resultRow
		if err := json.Unmarshal([]byte(line), &peerRow); err != nil {
			return err
		}
		row := ownReport.Summary
		name := "the summary's "
		if peerRow.getNormalizedValue("is_total") != "1" {
			name = peerRow.buildKey(c.keyColumns)
			if c.keyColumns == nil {
				continue
			}
			i := slices.IndexFunc(ownReport.Rows, func(row resultRow) bool {
				return row.buildKey(c.keyColumns) == name
			})
			if i < 0 {
				return fmt.Errorf("only ClickHouse has the row %s", name)
			}
			row = ownReport.Rows[i]
			matchedRowCount++
		}
		for _, column := range c.comparedColumns {
			if row[column] != nil {
				comparedColumns[column] = true
				mismatches = append(
					mismatches,
					verifyEqual(
						name+column+" against ClickHouse's",
						row.getNormalizedValue(column),
						peerRow.getNormalizedValue(column),
					),
				)
			}
		}
	}
	if c.keyColumns != nil && !c.hasMoreRows {
		mismatches = append(
			mismatches,
			verifyEqual("our rows against ClickHouse's", len(ownReport.Rows), matchedRowCount),
		)
	}
	return errors.Join(
		errors.Join(mismatches...),
		verifyEqual("the figures that were compared", len(comparedColumns), len(c.comparedColumns)),
	)
}
