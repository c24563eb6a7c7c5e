package store

import (
	"context"
	"fmt"
	"slices"

	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// ImportDigest identifies an import's input and the records parsed from it.
type ImportDigest struct {
	// InputHash is a hash of the input bytes, and RecordsHash a hash of the parsed records.
	InputHash   string                `json:"input"`
	RecordsHash string                `json:"records"`
	Overlap     resolve.OverlapPolicy `json:"overlap,omitempty"`
	// RecordsHashByInput holds both hashes for each file, if the import has several files.
	RecordsHashByInput map[string]string `json:"files,omitempty"`
	// IsSimilarityCheckDisabled is true if no row was classified as a duplicate by its time and counts.
	IsSimilarityCheckDisabled bool `json:"overruled,omitempty"`
}

// resolveSameInput looks for earlier imports of the same bytes. If they produced the same records, this import is a
// duplicate. Otherwise it replaces them.
func (i *batchImporter) resolveSameInput(ctx context.Context) error {
	digest := i.record.Digest
	if digest == nil {
		return nil
	}
	imports, err := i.store.ListImports(ctx)
	if err != nil {
		return err
	}
	imports = slices.DeleteFunc(imports, func(otherImport Import) bool { return otherImport.IsUndone })
	reparsedImports, err := i.findReparsedImports(imports)
	if err != nil {
		return err
	}
	if len(reparsedImports) > 0 {
		return i.replaceImports(reparsedImports)
	}
	var earlierImports []Import
	hasLaterDeletion := false
	for _, otherImport := range imports {
		switch {
		case otherImport.Digest != nil && otherImport.Digest.InputHash == digest.InputHash:
			earlierImports = append(earlierImports, otherImport)
			hasLaterDeletion = false
		case otherImport.Kind == DeletionKind && !otherImport.LastTimestamp.Before(i.record.FirstTimestamp) && !otherImport.FirstTimestamp.After(i.record.LastTimestamp):
			hasLaterDeletion = true
		}
	}
	if len(earlierImports) == 0 {
		return nil
	}
	for _, otherImport := range earlierImports {
		i.requiredImportIDs[otherImport.ID] = true
	}
	latestImport := earlierImports[len(earlierImports)-1]
	isSamePolicy := digest.Overlap == resolve.RejectOverlap || digest.Overlap == latestImport.Digest.Overlap
	i.IsRepeatedImport = isSamePolicy && !hasLaterDeletion
	if i.IsRepeatedImport {
		*digest = *latestImport.Digest
		return nil
	}
	i.isSimilarityCheckDisabled = digest.Overlap == resolve.KeepBoth &&
		(!isSamePolicy || latestImport.Digest.IsSimilarityCheckDisabled)
	digest.IsSimilarityCheckDisabled = i.isSimilarityCheckDisabled
	return i.replaceImports(earlierImports)
}

func (d *ImportDigest) getFileDigests() map[string]string {
	if d == nil {
		return nil
	}
	if len(d.RecordsHashByInput) > 0 {
		return d.RecordsHashByInput
	}
	return map[string]string{d.InputHash: d.RecordsHash}
}

// findReparsedImports returns the imports with a file that this import parses into different records, because of
// different options. It rejects replacing a multi-file import with one that lacks some of its files.
func (i *batchImporter) findReparsedImports(imports []Import) (reparsedImports []Import, err error) {
	fileDigests := i.record.Digest.getFileDigests()
	isChanged := map[string]bool{}
	for _, otherImport := range imports { // The latest import of each file takes precedence.
		for inputHash, recordsHash := range otherImport.Digest.getFileDigests() {
			if currentHash, found := fileDigests[inputHash]; found {
				isChanged[inputHash] = currentHash != recordsHash
			}
		}
	}
	for _, otherImport := range imports {
		var hasChangedFile, hasOtherFile bool
		for inputHash := range otherImport.Digest.getFileDigests() {
			hasChangedFile = hasChangedFile || isChanged[inputHash]
			hasOtherFile = hasOtherFile || fileDigests[inputHash] == ""
		}
		if hasChangedFile && hasOtherFile {
			return nil, usererror.Newf(
				"%s: import %d (%s) has read it with other options, together with files that are not in this import; "+
					"import all of those files with the new options, or undo import %[2]d first",
				i.record.Name,
				otherImport.ID,
				otherImport.Name,
			)
		}
		if hasChangedFile {
			reparsedImports = append(reparsedImports, otherImport)
			i.requiredImportIDs[otherImport.ID] = true
		}
	}
	return reparsedImports, nil
}

// replaceImports marks the rows of earlierImports as dead. Erased rows stay active, so that the new rows are discarded
// as duplicates and restore no identifier.
func (i *batchImporter) replaceImports(earlierImports []Import) error {
	var replacedRows snapshot.RowSets
	var replacedImport *Import
	for _, seg := range i.edit.listSegments() {
		importIndex := slices.IndexFunc(earlierImports, func(otherImport Import) bool {
			return otherImport.ID == seg.ImportID
		})
		if importIndex < 0 {
			continue
		}
		rows := seg.GetAllRows()
		if seg.HasErasedRows() {
			erasedRows, err := i.store.files.FilterRows(
				seg,
				1<<usage.Erased,
				rows,
				func(record *usage.Record) bool { return record.HasField(usage.Erased) },
			)
			if err != nil {
				return err
			}
			if err := i.checkErasedRowsMatch(&earlierImports[importIndex]); err != nil && !erasedRows.IsEmpty() {
				return err
			}
			rows = rows.Subtract(erasedRows)
		}
		replacedRows.AddRows(seg.ID, rows)
		if activeRowCount := rows.Subtract(seg.DeadRows).Len(); activeRowCount > 0 {
			i.replacedCount += int64(activeRowCount)
			replacedImport = &earlierImports[importIndex]
		}
	}
	i.edit.markDead(replacedRows, snapshot.GetImportCause(i.record.ID))
	if replacedImport != nil {
		i.record.Notes = append(
			i.record.Notes,
			fmt.Sprintf(
				"It replaces import %d (%s), which read the same file.",
				replacedImport.ID,
				replacedImport.Name,
			),
		)
	}
	return nil
}

// checkErasedRowsMatch rejects options under which the new rows would not match the erased rows.
func (i *batchImporter) checkErasedRowsMatch(earlierImport *Import) error {
	if !i.isSimilarityCheckDisabled && earlierImport.FirstTimestamp.Equal(i.record.FirstTimestamp) &&
		earlierImport.LastTimestamp.Equal(i.record.LastTimestamp) {
		return nil
	}
	return usererror.Newf(
		"%s: import %d read the same file, and a customer in it has been erased. With these options its requests would count twice "+
			"and its identifiers come back: remove them from the file and undo import %[2]d, or keep the time zone and leave out --overlap both",
		i.record.Name,
		earlierImport.ID,
	)
}
