name: Cap and reprice Pro
plans:
  - name: pro                   # replaces the plan of this name
    monthly_fee: 25
    limit: {meter: cost, at: 15, action: downshift, to: acme-small}
