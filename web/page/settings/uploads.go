package settings

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"tokenmargin/ingest"
	"tokenmargin/internal/app"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page"
)

func (h *Handler) handleImportPage(c echo.Context) error {
	return page.RenderHTML(
		c,
		http.StatusOK,
		importView(h.Pages.NewLayout(c, "Import", "Nothing is stored until you have seen how it will be read.")),
	)
}

// uploadReview holds an upload's ID, import options and import results.
type uploadReview struct {
	id, name string
	options  url.Values
	results  []app.ImportResult
	// optionsSource is a message that explains where options came from. It is empty if the user set them.
	optionsSource string
	isStored      bool
}

func (h *Handler) handleUpload(c echo.Context) (err error) {
	review := &uploadReview{name: cmp.Or(c.QueryParam("name"), "upload"), options: url.Values{}}
	review.id, err = h.Uploads.AddUpload(
		h.Workspace.Store.GetTempDirectory(),
		review.name,
		c.Request().Body,
		c.Request().ContentLength,
	)
	if err != nil {
		if errors.Is(err, errTooManyUploads) {
			middleware.SetRetryAfter(c, 60)
		}
		return err
	}
	defer func() {
		if err != nil { // The client never receives the upload ID, so remove the upload.
			h.Uploads.removeUpload(review.id)
		}
	}()
	if err := h.readUpload(c, review); err != nil {
		return err
	}
	savedMapping, err := h.Workspace.Importer.GetSavedMapping(c.Request().Context(), review.getColumns())
	review.options = savedMapping
	review.optionsSource = "Read with the mapping that was saved for these columns."
	if len(savedMapping) == 0 {
		review.options = review.parseSuggestedMappings()
		review.optionsSource = "Some columns were matched by their names. Check them before importing."
	}
	if len(review.options) == 0 {
		review.optionsSource = ""
	} else if err == nil {
		err = h.readUpload(c, review)
	}
	if err != nil {
		return err
	}
	return page.RenderHTML(c, http.StatusOK, reviewCard(review))
}

func (h *Handler) readUpload(c echo.Context, review *uploadReview) error {
	value, found := h.Uploads.uploadsByID.Load(review.id)
	if !found {
		return usererror.Newf("This upload has been imported, or is over an hour old. Choose the file again.")
	}
	upload := value.(*pendingUpload)
	upload.fileMutex.Lock()
	defer upload.fileMutex.Unlock()
	importOptions, err := app.ParseImportOptions(review.options)
	review.name = upload.name
	if err != nil {
		review.results = make([]app.ImportResult, 1)
		review.results[0].Problems.AddError(err)
		return nil
	}
	if _, err := upload.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	importOptions.Actor = middleware.GetPrincipal(c).Name
	importOptions.DryRun = !review.isStored
	review.results, err = h.Workspace.Importer.ImportFiles(
		c.Request().Context(),
		upload.name,
		upload.file,
		importOptions,
	)
	for i := range review.results {
		h.Metrics.RecordUsageMetrics(&review.results[i], importOptions, nil)
	}
	return err
}

// handleReviewUpload previews an upload with new options, imports it or discards it, according to the "do" field.
func (h *Handler) handleReviewUpload(c echo.Context) error {
	form, err := c.FormParams()
	if err != nil {
		return err
	}
	review := &uploadReview{
		id:       form.Get("upload"),
		options:  parseReviewOptions(form),
		isStored: form.Get("do") == "store",
	}
	if form.Get("do") == "drop" {
		h.Uploads.removeUpload(review.id)
		return c.NoContent(http.StatusOK)
	}
	if err := h.readUpload(c, review); err != nil {
		return err
	}
	review.isStored = review.isStored && review.isReadable()
	if review.isStored {
		h.Uploads.removeUpload(review.id)
		if form.Get("remember") != "" && len(review.getColumns()) > 0 {
			persistentOptions := maps.Clone(review.options)
			persistentOptions.Del("overlap") // The overlap resolution applies only to this file.
			if err := h.Workspace.Importer.SaveMapping(review.getColumns(), persistentOptions); err != nil {
				return err
			}
		}
	}
	return page.RenderHTML(c, http.StatusOK, reviewCard(review))
}

// ignoreColumn is the select value that maps a field to no column.
const ignoreColumn = "(ignore)"

// parseReviewOptions converts the review form to import parameters.
func parseReviewOptions(form url.Values) url.Values {
	options := url.Values{}
	for _, name := range slices.Sorted(maps.Keys(form)) {
		value := strings.TrimSpace(form.Get(name))
		switch group, field, isField := strings.Cut(name, "."); {
		case value == "" || name == "upload" || name == "do" || name == "remember":
		case isField:
			options.Add(group, field+"="+strings.TrimPrefix(value, ignoreColumn))
		default:
			options.Set(name, value)
		}
	}
	return options
}

// getSelectedValue returns the value for field in the option group ("map" or "set"), or "" if there is none.
func (r *uploadReview) getSelectedValue(group, field string) string {
	for _, pair := range r.options[group] {
		if value, found := strings.CutPrefix(pair, field+"="); found {
			return cmp.Or(value, ignoreColumn)
		}
	}
	return ""
}

func (r *uploadReview) isReadable() bool {
	return slices.ContainsFunc(r.results, func(result app.ImportResult) bool { return len(result.Problems) == 0 })
}

// findMappableResult returns the first result that has mappable columns, or an empty result.
func (r *uploadReview) findMappableResult() *app.ImportResult {
	for i := range r.results {
		if len(r.results[i].Columns) > 0 {
			return &r.results[i]
		}
	}
	return &app.ImportResult{}
}

func (r *uploadReview) getColumns() []string { return r.findMappableResult().Columns }

// getDetectedColumn returns the column mapped to field. For "timestamp" it falls back to the "date" column.
func (r *uploadReview) getDetectedColumn(field string) string {
	columnsByField := r.findMappableResult().Mapping
	if field == "timestamp" {
		return cmp.Or(columnsByField[field], columnsByField["date"])
	}
	return columnsByField[field]
}

// splitFields returns the common and currently mapped fields as primaryFields, and the rest as secondaryFields.
func (r *uploadReview) splitFields() (primaryFields, secondaryFields []string) {
	const primaryFieldCount = 8
	for i, field := range ingest.MappableFields {
		if i < primaryFieldCount || r.findMappableResult().Mapping[field] != "" ||
			r.getSelectedValue("map", field)+r.getSelectedValue("set", field) != "" {
			primaryFields = append(primaryFields, field)
		} else {
			secondaryFields = append(secondaryFields, field)
		}
	}
	return primaryFields, secondaryFields
}
