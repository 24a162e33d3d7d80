#!/usr/bin/env bash
# Records what a released binary stores, for the upgrade tests: record.sh BINARY OUTPUT [POSTGRES_URL]
# Needs python3, curl and jq; sqlite3 or pg_dump. It works in /tmp/shop, which the records name.
set -euo pipefail
insitu=$(realpath "$1") out=$(realpath -m "$2") store=${3:-}
mkdir /tmp/shop
cd /tmp/shop
trap 'kill -9 $(jobs -p) 2>/dev/null; rm -rf /tmp/shop' EXIT
export INSITU_HOME=$PWD/home INSITU_COORDINATOR=http://127.0.0.1:17470 USER=operator

wait_for() { timeout 60 bash -c "until $1; do sleep 0.05; done"; }
api() { curl -fsS -H "Authorization: Bearer $(cat home/coordinator/token)" "$INSITU_COORDINATOR/api/v1/$1"; }

python3 -m http.server --bind 127.0.0.1 17471 2>/dev/null &
"$insitu" gate db --listen 127.0.0.1:0 --upstream http://127.0.0.1:17471 2>db.log &
"$insitu" gate cache --listen 127.0.0.1:0 --upstream http://127.0.0.1:17471 2>cache.log &
cache_gate=$!
"$insitu" coordinator --listen 127.0.0.1:17470 ${store:+--store "$store"} 2>coordinator.log &
coordinator=$!
wait_for 'grep -q listening coordinator.log && grep -q listening db.log && grep -q listening cache.log'
"$insitu" agent --name one 2>agent.log &
agent=$!
wait_for 'grep -q "connected to" agent.log'
address() { grep -o 'listening on .*' "$1" | sed 's#listening on #http://#'; }

echo ok >greeting
cat >insitu.yaml <<YAML
name: shop
components: { web: {} }
tests:
  greets: { covers: web, read_only: true, steps: { exec: { command: [grep, ok, greeting], files: greeting } } }
YAML
cat >blocked.yaml <<YAML
name: blocked
components:
  db: { address: "$(address db.log)", block: { sole_writer: true, snapshot: ["true"], restore: ["false"] } }
  cache: { address: "$(address cache.log)", block: { sole_writer: true, snapshot: [touch, saved], restore: ["true"], max_hold: 20s } }
tests:
  db: { covers: db, steps: { http: { method: POST, path: / }, expect: { status: 501 } } }
  cache: { covers: cache, steps: [{ http: { method: POST, path: / }, expect: { status: 501 } }, wait: 1s] }
YAML
cat >slow.yaml <<YAML
name: slow
components: { web: { address: "http://127.0.0.1:17471", test_aware: true } }
tests:
  first: { covers: web, steps: { exec: { command: [sh, -c, "touch $PWD/started; sleep 1"] } } }
  second: { covers: web, steps: { exec: { command: [sh, -c, "touch $PWD/started; sleep 1"] } } }
YAML

"$insitu" apply --wait
"$insitu" plan -o plan.yaml
"$insitu" run -f blocked.yaml --test db || true
"$insitu" run -f blocked.yaml --test cache &
wait_for 'grep -qs test_outside home/gates/state/*/journal'
kill -9 "$cache_gate"
wait $! || true
"$insitu" token create pipeline --role viewer >viewer-token

mkdir -p "$out"
for path in runs runs/1/plan runs/2/plan systems/blocked/marks triggers; do
  api "$path" | jq --arg path "$path" '{($path): .}'
done | jq -cs add >"$out/answers.json"
[ -n "$store" ] || "$insitu" backup "$out/backup"

"$insitu" run -f slow.yaml &
wait_for '[ -e started ]'
kill -9 "$coordinator"
wait_for 'grep -q "a result waits on disk" agent.log'
kill -9 "$agent"

if [ -n "$store" ]; then
  pg_dump --no-owner "$store" | grep -v '^\\\(un\)\?restrict' >"$out/dump.sql"
  rm -r home/gates home/files home/coordinator/store
else
  sqlite3 home/history/history.db 'PRAGMA wal_checkpoint(TRUNCATE)'
  cp plan.yaml insitu.yaml greeting "$out"
fi
cp viewer-token "$out"
find home -type f ! -path 'home/locks/*' ! -name lock -exec cp --parents -t "$out" {} +
