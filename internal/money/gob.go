package money

import "fmt"

// GobEncode encodes the amount's exact 16-byte representation.
func (a Amount) GobEncode() ([]byte, error) {
	encoded := a.ToBytes()
	return encoded[:], nil
}

// GobDecode is the inverse of GobEncode.
func (a *Amount) GobDecode(encoded []byte) error {
	if len(encoded) != 16 {
		return fmt.Errorf("an amount has 16 bytes, not %d", len(encoded))
	}
	*a = NewFromBytes([16]byte(encoded))
	return nil
}
