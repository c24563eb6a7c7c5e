package query

import (
	"slices"

	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// RequestRelation holds the template parameters of sql/requests.sql.
type RequestRelation struct {
	// Scans groups the files, because planning time is quadratic in the number of scans. Within a scan, either all
	// files have dead rows or none has.
	Scans [][]relationFile
	// MissingColumns lists the requested columns that no file has.
	MissingColumns []relationColumn
	// HasRowLocations adds the columns segment and row.
	HasRowLocations bool
}

// maxFilteredFilesPerScan limits the files in a scan with dead rows, because their filters are tested sequentially for
// each row.
const maxFilteredFilesPerScan = 32

type relationFile struct {
	ID         uint32
	Path       string
	ActiveRows []byte // Nil if the file has no dead rows.
}

type relationColumn struct{ Name, Type string }

var sqlTypeByKind = map[usage.FieldKind]string{
	usage.KindInt: "bigint", usage.KindBool: "boolean", usage.KindTime: "timestamptz",
	usage.KindDecimal: "decimal(38, 18)", usage.KindText: "varchar",
}

// BuildRelation verifies the checksums of segments, which DuckDB does not do, and returns the relation of their active
// rows.
func (r *Reader) BuildRelation(
	segments []*snapshot.Segment,
	requestedFields usage.FieldSet,
) (relation RequestRelation, err error) {
	var unfilteredFiles, filteredFiles []relationFile
	for _, seg := range segments {
		if err := r.files.VerifyChecksum(seg.FileInfo); err != nil {
			return relation, err
		}
		file := relationFile{ID: seg.ID, Path: r.dir.GetPath(seg.Name)}
		if seg.DeadRows == nil {
			unfilteredFiles = append(unfilteredFiles, file)
		} else {
			file.ActiveRows = seg.GetActiveRows()
			filteredFiles = append(filteredFiles, file)
		}
		requestedFields &^= seg.GetFields()
	}
	relation.Scans = slices.Collect(slices.Chunk(filteredFiles, maxFilteredFilesPerScan))
	if len(unfilteredFiles) > 0 {
		relation.Scans = append(relation.Scans, unfilteredFiles)
	}
	for field := range requestedFields.IterateFields() {
		relation.MissingColumns = append(relation.MissingColumns, relationColumn{
			Name: field.String(),
			Type: sqlTypeByKind[field.GetKind()],
		})
	}
	return relation, nil
}
