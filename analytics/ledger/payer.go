package ledger

import "tokenmargin/internal/store/query"

// FindPayerAccount returns the payer's account, or nil if the snapshot has none.
func (s *Snapshot) FindPayerAccount(payer query.Payer) *Account {
	return s.findAccountByID(s.Config.GetCustomerOfPayer(payer))
}

func (b *snapshotBuilder) resolveBucketAccount(bucket *query.Bucket) *Account {
	index := b.resolveAccountIndex(bucket)
	return b.snapshot.Accounts[index]
}

// resolveAccountIndex returns the index of the bucket's account, and creates the account if needed.
func (b *snapshotBuilder) resolveAccountIndex(bucket *query.Bucket) int32 {
	resolvePayer := func() int32 {
		return b.getOrCreateAccount(b.snapshot.Config.GetCustomerOfPayer(GetBucketPayer(&b.symbols, bucket))).index
	}
	if symbol := int(bucket.Customer); symbol != 0 {
		for symbol >= len(b.accountIndexByCustomer) {
			b.accountIndexByCustomer = append(b.accountIndexByCustomer, unresolvedIndex)
		}
		if b.accountIndexByCustomer[symbol] == unresolvedIndex {
			b.accountIndexByCustomer[symbol] = resolvePayer()
		}
		return b.accountIndexByCustomer[symbol]
	}
	fallbackIDs := [3]query.Symbol{bucket.User, bucket.Team, bucket.APIKey}
	index, exists := b.accountIndexByFallbackIDs[fallbackIDs]
	if !exists {
		index = resolvePayer()
		b.accountIndexByFallbackIDs[fallbackIDs] = index
	}
	return index
}

// hasUnrelatedPayers reports whether the account groups unrelated payers. Their conversation and task IDs must be kept
// distinct, because applications often number them from 1.
func (a *Account) hasUnrelatedPayers() bool { return !a.IsCustomer() }

// idSalt makes conversation and task ID hashes unique per customer.
type idSalt uint64

// saltedPayer is a payer's account and the salt for its ID hashes.
type saltedPayer struct {
	account *Account
	salt    idSalt
}

func (a *Account) newSaltedPayer(payer query.Payer) saltedPayer {
	if !a.hasUnrelatedPayers() {
		payer = query.Payer{CustomerID: a.ID}
	}
	return saltedPayer{
		account: a,
		salt: idSalt(
			query.HashID(payer.CustomerID + "\x00" + payer.UserID + "\x00" + payer.TeamID + "\x00" + payer.APIKeyID),
		),
	}
}

func (s idSalt) applyToHash(hash uint64) uint64 {
	if hash == 0 {
		return 0
	}
	return hash ^ uint64(s) | 1
}

// forEachPayer calls visit with each payer that has requests outside internal features and sources, and its account.
func (b *snapshotBuilder) forEachPayer(visit func(query.Payer, *Account)) {
	for symbol, index := range b.accountIndexByCustomer {
		if index != unresolvedIndex {
			visit(GetBucketPayer(&b.symbols, &query.Bucket{Customer: query.Symbol(symbol)}), b.snapshot.Accounts[index])
		}
	}
	for fallbackIDs, index := range b.accountIndexByFallbackIDs {
		bucket := query.Bucket{User: fallbackIDs[0], Team: fallbackIDs[1], APIKey: fallbackIDs[2]}
		visit(GetBucketPayer(&b.symbols, &bucket), b.snapshot.Accounts[index])
	}
}

// GetBucketPayer resolves a bucket's ID symbols to strings.
func GetBucketPayer(symbols *query.SymbolTable, bucket *query.Bucket) query.Payer {
	return query.Payer{
		CustomerID: symbols.GetText(bucket.Customer),
		UserID:     symbols.GetText(bucket.User),
		TeamID:     symbols.GetText(bucket.Team),
		APIKeyID:   symbols.GetText(bucket.APIKey),
	}
}
