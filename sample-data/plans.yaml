overhead_percent: 20            # retrieval, gateway and moderation, on top of model cost
plans:
  - name: free
    default: true               # holds the days that no subscription covers
  - name: pro
    monthly_fee: 20
    usage:
      - meter: tokens
        included: 20000000
        price: 2
        per: 1000000
  - name: team
    seat_fee: 30
    cycle: calendar
    usage:
      - {meter: requests, included_per_seat: 1000, price: 0.02}
  - name: api
    usage:
      - {meter: cost, price: 2}   # twice what the requests cost us
