# shellcheck shell=bash
# Starts an empty PostgreSQL, for the cases that source this.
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

# beside SQL_FILE PGBENCH_FILE: runs the one once and the other 400 times a second. The speed is the inverse of the latter's p99.
beside() {
    rm -f pgbench_log.*
    client bash -c "psql -q -v ON_ERROR_STOP=1 -f $1 & pgbench -n -c 16 -R 400 -T 3 -l -f $2 && wait \$!" >load.log
    cut -d' ' -f3 pgbench_log.* | sort -n | awk '{ us[NR] = $1 } END { print "speed", 1e6 / us[int(NR * 0.99)] }'
}
