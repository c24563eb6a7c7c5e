//go:build linux

package main

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"math/rand/v2"
	"sync"
	"time"

	"tokenmargin/sample-data/generator"
)

// requestTemplate is a request without an id. It is encoded in advance because the load generator shares CPU cores
// with the measured process.
type requestTemplate struct {
	usageRequest
	jsonAfterID []byte
}

// getTemplates returns the requests of the standard dataset's last month, shifted to its last day to simulate live
// traffic.
var getTemplates = sync.OnceValue(func() (requestTemplates []requestTemplate) {
	config := newStandardConfig(100_000)
	company := generator.New(config)
	_, until := company.GetPeriod()
	for record := range company.IterateRecords {
		request := newUsageRequest(record)
		if request.Timestamp.Before(config.EndMonth.GetFirstDay().ToTime()) {
			continue
		}
		request.ID = ""
		request.Timestamp = (until - 1).ToTime().Add(request.Timestamp.Sub(request.Timestamp.Truncate(24 * time.Hour)))
		encodedRequest, _ := json.Marshal(request) // Marshal cannot fail for strings, numbers and times.
		requestTemplates = append(requestTemplates, requestTemplate{
			usageRequest: request,
			jsonAfterID:  encodedRequest[len("{"):],
		})
	}
	return requestTemplates
})

// requestBatch holds new requests with random ids.
type requestBatch struct {
	ids       []string
	templates []*requestTemplate
	totals    usageTotals
}

func newBatch(size int) requestBatch {
	templatePool := getTemplates()
	batch := requestBatch{ids: make([]string, size), templates: make([]*requestTemplate, size)}
	for i := range size {
		var randomBytes [12]byte
		binary.LittleEndian.PutUint64(randomBytes[:], rand.Uint64())
		binary.LittleEndian.PutUint32(randomBytes[8:], rand.Uint32())
		batch.ids[i] = "req_" + hex.EncodeToString(randomBytes[:])
		batch.templates[i] = &templatePool[rand.IntN(len(templatePool))]
		batch.totals = batch.totals.addTotals(batch.templates[i].getTotals())
	}
	return batch
}

func (b requestBatch) encodeJSONLines() []byte {
	buffer := make([]byte, 0, 320*len(b.ids))
	for i, id := range b.ids {
		buffer = append(append(append(buffer, `{"id":"`...), id...), `",`...)
		buffer = append(append(buffer, b.templates[i].jsonAfterID...), '\n')
	}
	return buffer
}
