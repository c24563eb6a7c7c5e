-- One row per segment of customer_months, and one with segment 0 for all of them together.
-- Percentiles are by nearest rank. The caller divides total_cost, because a decimal division returns a double.
with segment_statistics as (
    select segment, count(*) as month_count, sum(cost) as total_cost, quantile_disc(cost, [0.5, 0.9, 0.99]) as percentiles
    from customer_months
    where segment <> 0
    group by segment
    union all
    select 0, count(*), sum(cost), quantile_disc(cost, [0.5, 0.9, 0.99])
    from customer_months
    having count(*) > 0
)
select
    segment::decimal(38, 18),
    month_count::decimal(38, 18),
    total_cost,
    percentiles[1] as p50,
    percentiles[2] as p90,
    percentiles[3] as p99
from segment_statistics
