package usage

import "fmt"

// identifierFields are the fields that can identify a customer or a person.
const identifierFields FieldSet = 1<<ID | 1<<CustomerID | 1<<UserID | 1<<TeamID | 1<<APIKeyID |
	1<<ConversationID | 1<<TaskID | 1<<PrefixID | 1<<ClientID

const fingerprintFormat = "%x %x %x %t"

// EraseIdentifiers assigns r to customer, clears its tags and replaces every other identifier using makePseudonym. It
// preserves the fingerprint, so that importing the original again neither double-counts it nor restores the
// identifiers.
func (r *Record) EraseIdentifiers(customer string, makePseudonym func(Field, string) string) {
	fingerprint := r.ComputeFingerprint()
	for field := range (r.presentFields & identifierFields).IterateFields() {
		r.SetText(field, makePseudonym(field, r.GetText(field)))
	}
	r.ClearField(Tags)
	r.SetText(CustomerID, customer)
	r.SetText(
		Erased,
		fmt.Sprintf(
			fingerprintFormat,
			fingerprint.IdentityHash.Hi,
			fingerprint.IdentityHash.Lo,
			fingerprint.ContentHash,
			fingerprint.IsRepeatable,
		),
	)
}

func parseFingerprint(text string) (Fingerprint, bool) {
	var fingerprint Fingerprint
	_, err := fmt.Sscanf(
		text,
		fingerprintFormat,
		&fingerprint.IdentityHash.Hi,
		&fingerprint.IdentityHash.Lo,
		&fingerprint.ContentHash,
		&fingerprint.IsRepeatable,
	)
	return fingerprint, err == nil
}
