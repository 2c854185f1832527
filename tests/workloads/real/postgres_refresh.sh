# shellcheck shell=bash disable=SC2154
# PostgreSQL refreshes a materialized view every second, and the view's readers wait for its lock. Fix: CONCURRENTLY.
# latency: lock; Lock:relation
# gain: 152
# keeps work: yes
# shellcheck source=/dev/null
source "$tools/postgres.sh"
psql -q -v ON_ERROR_STOP=1 <<'END'
CREATE UNLOGGED TABLE sales AS SELECT i % 100 AS shop, i * 0.01 AS amount FROM generate_series(1, 600000) i;
CREATE MATERIALIZED VIEW totals AS SELECT shop, sum(amount), stddev(amount) FROM sales GROUP BY shop;
CREATE UNIQUE INDEX ON totals (shop);
ANALYZE;
END
printf '%s\n' '\set shop random(0, 99)' 'SELECT * FROM totals WHERE shop = :shop;' >read.sql
for _ in 1 2 3; do
    printf '%s\n' '\! sleep 0.8' "REFRESH MATERIALIZED VIEW $(either '' CONCURRENTLY) totals;"
done >refresh.sql
beside refresh.sql read.sql
