# shellcheck shell=bash disable=SC2154
# One client of PostgreSQL updates a row, and then idles in its transaction. Fix: it commits first.
# latency: lock; Lock:transactionid; idle transaction
# gain: 127
# keeps work: yes
# shellcheck source=/dev/null
source "$tools/postgres.sh"
psql -q -c 'CREATE TABLE stock AS SELECT id, 0 AS sold FROM generate_series(1, 4) id'
printf '%s\n' '\set id random(1, 4)' 'UPDATE stock SET sold = sold + 1 WHERE id = :id;' >sell.sql
for _ in {1..7}; do
    printf '%s\n' '\! sleep 0.3' "$(either 'BEGIN;' '')" 'UPDATE stock SET sold = 0 WHERE id = 1;' '\! sleep 0.08' "$(either 'COMMIT;' '')"
done >idle.sql
beside idle.sql sell.sql
