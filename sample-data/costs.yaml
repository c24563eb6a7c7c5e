payment_fees: {percent: 2.9, fixed: 0.30}
monthly_costs:
  - {name: Vector database, amount: 40, by: requests}
internal:
  features: [evals]
