-- One row per customer-month, or per customer, with its priced request cost.
-- segment is a distribution.Segment. approximate_cost is loaded too, because casting a 128-bit decimal is slow.
create temporary table {{.}} (
    segment utinyint not null,
    cost decimal(38, 18) not null,
    approximate_cost double not null
)
