# shellcheck shell=bash disable=SC2154
# PostgreSQL refreshes a materialized view every second, and the view's readers wait for its lock. Fix: CONCURRENTLY.
# latency: lock; Lock:relation
# gain: 152
# keeps work: yes
debian postgresql
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1):$PATH
export PGHOST=127.0.0.1 PGPORT=21120 PGUSER=postgres
as_postgres=(setpriv --reuid postgres --regid postgres --clear-groups env --chdir /)
data=$(mktemp -d)
trap 'stop_servers; rm -rf "$data"' EXIT
chown postgres "$data"
"${as_postgres[@]}" initdb --no-sync --auth trust "$data" >/dev/null
serve "$PGPORT" "${as_postgres[@]}" postgres -D "$data" -k "$data" -h "$PGHOST" \
    -c fsync=off -c autovacuum=off -c jit=off -c max_parallel_workers_per_gather=0
eventually pg_isready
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
rm -f pgbench_log.*
client bash -c 'psql -q -v ON_ERROR_STOP=1 -f refresh.sql & pgbench -n -c 16 -R 400 -T 3 -l -f read.sql && wait $!' >load.log
cut -d' ' -f3 pgbench_log.* | sort -n | awk '{ us[NR] = $1 } END { print "speed", 1e6 / us[int(NR * 0.99)] }'
