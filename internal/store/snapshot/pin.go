package snapshot

import "slices"

// filePins keeps retired files on disk for readers that started before the files were retired. Later readers are
// ignored; otherwise a busy server would never delete a file.
type filePins struct {
	lastPinID    uint64
	activePinIDs []uint64 // In ascending order.
	retiredFiles []retiredFile
}

type retiredFile struct {
	name string
	// lastPinID is the latest pin whose reader may use the file.
	lastPinID uint64
}

// releasePin removes pinID and returns the retired files that are no longer pinned.
func (p *filePins) releasePin(pinID uint64) (unpinnedFiles []retiredFile) {
	p.activePinIDs = slices.DeleteFunc(p.activePinIDs, func(otherID uint64) bool { return otherID == pinID })
	n := 0
	for n < len(p.retiredFiles) && (len(p.activePinIDs) == 0 || p.retiredFiles[n].lastPinID < p.activePinIDs[0]) {
		n++
	}
	unpinnedFiles = p.retiredFiles[:n]
	p.retiredFiles = p.retiredFiles[n:]
	return unpinnedFiles
}

// PinFiles prevents deletion of all files that are or become committed, until release is called.
func (f *FileSet) PinFiles() (release func()) {
	f.pinMutex.Lock()
	defer f.pinMutex.Unlock()
	f.pins.lastPinID++
	pinID := f.pins.lastPinID
	f.pins.activePinIDs = append(f.pins.activePinIDs, pinID)
	return func() {
		f.pinMutex.Lock()
		unpinnedFiles := f.pins.releasePin(pinID)
		f.pinMutex.Unlock()
		for _, file := range unpinnedFiles {
			f.removeFile(file.name)
		}
	}
}

// ListPinnedFiles returns the retired files that are still pinned, oldest first.
func (f *FileSet) ListPinnedFiles() (names []string) {
	f.pinMutex.Lock()
	defer f.pinMutex.Unlock()
	for _, file := range f.pins.retiredFiles {
		names = append(names, file.name)
	}
	return names
}

// RetireFiles deletes the named files once all current pins are released. The caller must first publish a state
// without them.
func (f *FileSet) RetireFiles(names []string) {
	defer f.PinFiles()() // Releasing this pin deletes the files unless an earlier reader has one.
	f.pinMutex.Lock()
	defer f.pinMutex.Unlock()
	for _, name := range names {
		f.pins.retiredFiles = append(f.pins.retiredFiles, retiredFile{name: name, lastPinID: f.pins.lastPinID})
	}
}
