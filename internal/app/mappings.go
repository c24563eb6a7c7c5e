package app

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
)

const kindMapping = "mapping"

type savedMapping struct {
	Key     string     `json:"key"`
	Options url.Values `json:"options"`
}

// hashColumns returns the mapping key for columns, independent of their order.
func hashColumns(columns []string) string {
	return fmt.Sprintf("%x", xxh3.HashString(strings.Join(slices.Sorted(slices.Values(columns)), "\x00")))
}

// SaveMapping stores import options for later files with the same columns.
func (i *Importer) SaveMapping(columns []string, options url.Values) error {
	key := hashColumns(columns)
	return i.store.PutValue(kindMapping, key, savedMapping{Key: key, Options: options})
}

// GetSavedMapping returns the options saved for columns, or nil.
func (i *Importer) GetSavedMapping(ctx context.Context, columns []string) (url.Values, error) {
	var mapping savedMapping
	_, err := i.store.GetValue(ctx, kindMapping, hashColumns(columns), &mapping)
	return mapping.Options, err
}
