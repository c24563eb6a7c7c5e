-- One row per segment and bin of customer_months, on a log scale. Bin -1 holds the months without cost.
-- A cost outside the scale counts in its first or last bin.
with binned_months as (
    select
        segment,
        case
            when approximate_cost <= 0 then -1
            else least(greatest(floor((log10(approximate_cost) - ({{.MinDecade}})) * {{.BinsPerDecade}}), 0), {{.BinCount}} - 1)::integer
        end as bin_index
    from customer_months
)
select segment::decimal(38, 18), bin_index::decimal(38, 18), count(*)::decimal(38, 18) as month_count
from binned_months
group by segment, bin_index
