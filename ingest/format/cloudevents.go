package format

import (
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// readCloudEvent reads a CloudEvent whose subject is the customer, as in OpenMeter. Its data can be a provider
// response, native fields, or fields selected by --map.
func (r *Reader) readCloudEvent(row value.Object) bool {
	r.beginRecord("cloudevents")
	// An event ID is unique only within its source.
	if id := row.GetValue("id").String(); id != "" {
		r.SetText(usage.ID, row.GetValue("source").String()+"/"+id)
	}
	data := row.GetObject("data")
	r.copyField(usage.Timestamp, row, "time")
	r.Binder.BindColumns(&r.RawRecord, data)
	r.readResponseBody(data)
	r.SetDefault(usage.CustomerID, row.GetValue("customer_id", "subject"))
	r.Binder.ApplyMapping(&r.RawRecord, row)
	if r.IsEmpty() {
		r.output.SampleColumns(row)
		return r.skipRow()
	}
	r.emitRecord(row)
	return true
}
