package webhook

import (
	"net/netip"
	"slices"
)

// AllowedNetworks lists the non-public networks that the operator allows as webhook targets.
type AllowedNetworks []netip.Prefix

// RejectionError is the reason that an address was rejected before connecting.
type RejectionError string

func (r RejectionError) Error() string { return string(r) }

const (
	errNonPublicAddress RejectionError = "its address is loopback, private, link-local or otherwise not public; to allow that, start serve with --alert-network and the network, such as 10.0.0.0/8"
	errUnencrypted      RejectionError = "plain http would cross the internet unencrypted; use an https address"
)

// CheckAddress returns a RejectionError if connecting to the resolved address is not allowed.
func (n AllowedNetworks) CheckAddress(address netip.Addr, isEncrypted bool) error {
	address = address.WithZone("").Unmap() // Prefix.Contains returns false for any address with an IPv6 zone.
	switch {
	case n.containsAddress(address):
		return nil
	case !isPublic(address):
		return errNonPublicAddress
	case !isEncrypted:
		return errUnencrypted
	}
	return nil
}

func (n AllowedNetworks) containsAddress(address netip.Addr) bool {
	return slices.ContainsFunc(n, func(network netip.Prefix) bool { return network.Contains(address) })
}

func isPublic(address netip.Addr) bool {
	if nat64Prefix.Contains(address) { // A NAT64 address embeds an IPv4 address in its last four bytes.
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return (address.Is4() || globalUnicastPrefix.Contains(address)) && !specialPurposeNetworks.containsAddress(address)
}

var (
	nat64Prefix         = netip.MustParsePrefix("64:ff9b::/96")
	globalUnicastPrefix = netip.MustParsePrefix("2000::/3")

	specialPurposeNetworks = AllowedNetworks{
		netip.MustParsePrefix("0.0.0.0/8"), // This host.
		netip.MustParsePrefix("10.0.0.0/8"),
		netip.MustParsePrefix("100.64.0.0/10"), // Carrier-grade NAT, and internal services of some cloud providers.
		netip.MustParsePrefix("127.0.0.0/8"),
		netip.MustParsePrefix("168.63.129.16/32"), // Azure host endpoint, in public address space.
		netip.MustParsePrefix("169.254.0.0/16"),
		netip.MustParsePrefix("172.16.0.0/12"),
		netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("192.0.2.0/24"),
		netip.MustParsePrefix("192.88.99.0/24"),
		netip.MustParsePrefix("192.168.0.0/16"),
		netip.MustParsePrefix("198.18.0.0/15"),
		netip.MustParsePrefix("198.51.100.0/24"),
		netip.MustParsePrefix("203.0.113.0/24"),
		netip.MustParsePrefix("224.0.0.0/3"), // Multicast, reserved and broadcast.
		netip.MustParsePrefix("2001::/23"),   // IETF protocol assignments, including Teredo.
		netip.MustParsePrefix("2001:db8::/32"),
		netip.MustParsePrefix("2002::/16"), // 6to4 can embed any IPv4 address.
		netip.MustParsePrefix("3fff::/20"),
	}
)
