-- One row per segment of customers, with the cost of its costliest 1%, 5% and 10%. Each count is rounded up.
with segment_totals as (
    select
        segment,
        count(*) as customer_count,
        sum(cost) as total_cost,
        quantile_disc(cost, 0.9) as top_decile_floor
    from customers
    group by segment
),
-- Ranking only the top decile avoids sorting every customer.
ranked_costs as (
    select segment, customer_count, total_cost, cost, row_number() over (partition by segment order by cost desc) as cost_rank
    from customers
    join segment_totals using (segment)
    where cost >= top_decile_floor
)
select
    segment::decimal(38, 18),
    customer_count::decimal(38, 18),
    total_cost,
    sum(cost) filter (cost_rank <= (customer_count + 99) // 100) as top_1_percent_cost,
    sum(cost) filter (cost_rank <= (customer_count + 19) // 20) as top_5_percent_cost,
    sum(cost) filter (cost_rank <= (customer_count + 9) // 10) as top_10_percent_cost
from ranked_costs
group by segment, customer_count, total_cost
