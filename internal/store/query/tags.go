package query

import (
	"context"
	"slices"
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/sql"
)

// TagQuery requests rollups that are additionally grouped by a tag.
type TagQuery struct {
	snapshot.RollupBoundaries
	Name string
	// From and Until are the required day range. Buckets outside it may also be emitted.
	From, Until calendar.Day
	// IncludesPayers retains the dimensions that determine the customer. Without them there are far fewer buckets.
	IncludesPayers bool
}

// jsonPointerEscaper escapes a name as one JSON Pointer token (RFC 6901). Unlike JSONPath, JSON Pointer has no
// wildcards.
var jsonPointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// RollUpByTag passes buckets to consumer with Tag set to the tag's value. It scans the requests and uses no cache.
func (r *Reader) RollUpByTag(ctx context.Context, tagQuery TagQuery, consumer BucketConsumer) error {
	segments, release, err := r.PinFlushedSegments(ctx)
	if err != nil {
		return err
	}
	defer release()
	// Extend the range by one day on each side to cover any time zone.
	fromMicros := (tagQuery.From - 1).ToTime().UnixMicro()
	untilMicros := (tagQuery.Until + 1).ToTime().UnixMicro()
	segments = slices.DeleteFunc(slices.Clone(segments), func(seg *snapshot.Segment) bool {
		return seg.LastMicros < fromMicros || seg.FirstMicros >= untilMicros
	})
	return emitRollups(ctx, segments, consumer, func(ctx context.Context, seg *snapshot.Segment) ([]byte, error) {
		requests, err := r.BuildRelation([]*snapshot.Segment{seg}, 0)
		if err != nil {
			return nil, err
		}
		columns := seg.GetRollupFields()
		if !tagQuery.IncludesPayers {
			columns &^= 1<<usage.CustomerID | 1<<usage.Feature | 1<<usage.Source | usage.FallbackIDFields
		}
		query := newRollupQuery(requests, columns, tagQuery.RollupBoundaries)
		if columns.HasField(usage.Tags) {
			query.TagPointer = "/" + jsonPointerEscaper.Replace(tagQuery.Name)
		}
		name, content, err := r.computeRollup(ctx, sql.RenderQuery("rollup", query))
		if err == nil {
			r.dir.RemoveBestEffort(name)
		}
		return content, err
	})
}

// tagCacheKey identifies a segment file and its dead rows, which determine its tag names.
type tagCacheKey struct{ fileName, deadRows string }

// ListTagNames returns the sorted tag names in use. Results are cached per file, and unflushed WAL records are
// skipped, so it is cheap enough for every page load.
func (r *Reader) ListTagNames(ctx context.Context) (names []string, err error) {
	r.tagMutex.Lock()
	defer r.tagMutex.Unlock()
	state, release, err := r.pinState(ctx, func(*snapshot.State) bool { return false })
	if err != nil {
		return nil, err
	}
	defer release()
	updatedCache := map[tagCacheKey][]string{}
	for _, seg := range state.ListSegments() {
		cacheKey := tagCacheKey{fileName: seg.Name, deadRows: string(seg.DeadRows)}
		segmentTagNames, isCached := r.tagNameCache[cacheKey]
		if !isCached && seg.GetFields().HasField(usage.Tags) {
			requests, err := r.BuildRelation([]*snapshot.Segment{seg}, 0)
			if err != nil {
				return nil, err
			}
			segmentTagNames, err = manifest.QueryColumn[string](
				ctx,
				r.engine.GetMainDB(),
				sql.RenderQuery("tag_names", requests),
			)
			if err != nil {
				return nil, err
			}
		}
		updatedCache[cacheKey] = segmentTagNames
		names = append(names, segmentTagNames...)
	}
	r.tagNameCache = updatedCache
	slices.Sort(names)
	return slices.Compact(names), nil
}
