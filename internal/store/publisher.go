package store

import (
	"sync"

	"tokenmargin/internal/store/snapshot"
)

// statePublisher makes commits visible to readers and subscribers. It is safe for concurrent use, and never holds its
// mutex during I/O.
type statePublisher struct {
	mutex      sync.Mutex
	state      *snapshot.State
	changeLogs [subscriberCount]changeLog
}

func (p *statePublisher) getState() *snapshot.State {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.state
}

// publishState replaces the state, and appends the changes that led to it to every subscriber's log.
func (p *statePublisher) publishState(state *snapshot.State, changes changeLog) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.state = state
	for i := range p.changeLogs {
		p.changeLogs[i].appendChanges(changes)
	}
}

// resetSubscribers makes the next read of every subscriber a full read.
func (p *statePublisher) resetSubscribers() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for i := range p.changeLogs {
		p.changeLogs[i] = changeLog{needsReset: true}
	}
}

func (p *statePublisher) hasChanges(subscriber SubscriberID) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	log := &p.changeLogs[subscriber]
	return log.needsReset || len(log.segments)+len(log.records)+len(log.retractedRecords) > 0
}

// takeChanges empties the subscriber's log, and returns it with the state to which it leads.
func (p *statePublisher) takeChanges(subscriber SubscriberID) (*snapshot.State, changeLog) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	log := p.changeLogs[subscriber]
	p.changeLogs[subscriber] = changeLog{}
	return p.state, log
}
