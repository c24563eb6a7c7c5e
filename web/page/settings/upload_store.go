package settings

import (
	"crypto/rand"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/labstack/echo/v4"
)

const (
	// uploadLifetime is how long an upload is retained between preview and import.
	uploadLifetime = time.Hour
	// maxUploads and maxUploadBytes limit the count and total size of pending uploads.
	maxUploads     = 100
	maxUploadBytes = 64 << 30
)

var errTooManyUploads = echo.NewHTTPError(
	http.StatusTooManyRequests,
	"Too many uploads are waiting for their import. Import or discard some, wait up to an hour for them to lapse, or use `tokenmargin import`.",
)

// UploadStore holds pending uploads, keyed by a random ID.
type UploadStore struct {
	MaxFileCount, MaxBytes int64
	fileCount, totalBytes  atomic.Int64
	uploadsByID            sync.Map
}

// NewUploadStore returns an empty store with the default limits.
func NewUploadStore() *UploadStore {
	return &UploadStore{MaxFileCount: maxUploads, MaxBytes: maxUploadBytes}
}

// pendingUpload is an uploaded file awaiting import. The file is unlinked, because it may contain prompts and must not
// outlive the process.
type pendingUpload struct {
	owner *UploadStore
	name  string
	size  int64
	// fileMutex is held while file is read, because readers share its offset.
	fileMutex sync.Mutex
	file      *os.File
}

// Write enforces maxBytes incrementally, because a request may have no Content-Length.
func (u *pendingUpload) Write(data []byte) (int, error) {
	u.size += int64(len(data))
	if totalBytes := u.owner.totalBytes.Add(int64(len(data))); u.size > u.owner.MaxBytes {
		return 0, &http.MaxBytesError{Limit: u.owner.MaxBytes}
	} else if totalBytes > u.owner.MaxBytes {
		return 0, errTooManyUploads
	}
	return u.file.Write(data)
}

func (u *pendingUpload) releaseFile() {
	u.fileMutex.Lock()
	defer u.fileMutex.Unlock()
	_ = u.file.Close() // The file is unlinked, so a close error loses no data.
	u.owner.fileCount.Add(-1)
	u.owner.totalBytes.Add(-u.size)
}

// AddUpload copies body to a temporary file and returns its ID. declaredSize is -1 if unknown.
func (u *UploadStore) AddUpload(directory, name string, body io.Reader, declaredSize int64) (id string, err error) {
	if declaredSize > u.MaxBytes {
		return "", &http.MaxBytesError{Limit: u.MaxBytes}
	}
	upload := &pendingUpload{owner: u, name: name}
	if u.fileCount.Add(1) > u.MaxFileCount || u.totalBytes.Load()+declaredSize > u.MaxBytes {
		err = errTooManyUploads
	} else if upload.file, err = os.CreateTemp(directory, "upload-"); err == nil {
		// On systems that cannot unlink an open file, it is removed at the next startup.
		_ = os.Remove(upload.file.Name())
		_, err = io.Copy(upload, body)
	}
	if err != nil {
		upload.releaseFile()
		return "", err
	}
	id = rand.Text()
	u.uploadsByID.Store(id, upload)
	time.AfterFunc(uploadLifetime, func() { u.removeUpload(id) })
	return id, nil
}

func (u *UploadStore) removeUpload(id string) {
	if upload, found := u.uploadsByID.LoadAndDelete(id); found {
		upload.(*pendingUpload).releaseFile()
	}
}
