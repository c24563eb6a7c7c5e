#!/usr/bin/env bash
# Starts or stops a Trino coordinator and one worker on loopback, for the tests.
#
#   .ci/trino-cluster.sh start   prints the coordinator's address once both answer
#   .ci/trino-cluster.sh stop
#
# The catalog "lake" reads local Parquet. Trino comes from conda-forge, through micromamba.
set -euo pipefail

version=434
port=${TRINO_PORT:-18080}
home="${XDG_CACHE_HOME:-$HOME/.cache}/tokenmargin-ci/trino"
run="${TMPDIR:-/tmp}/tokenmargin-trino-$(id -u)-$port"
url="http://127.0.0.1:$port"

stop() {
  for file in "$run"/*/pid; do
    [ -f "$file" ] || continue
    # The id may be another process's by now.
    if ps -o args= -p "$(cat "$file")" | grep -qF "$run"; then kill -9 "$(cat "$file")"; fi
  done
  rm -rf "$run"
}

node() { # name, whether it coordinates, port
  local dir="$run/$1"
  mkdir -p "$dir/etc/catalog" "$dir/plugin"
  ln -s "$home/opt/trino-server/plugin/hive" "$dir/plugin/hive"
  cat >"$dir/etc/config.properties" <<END
coordinator=$2
http-server.http.port=$3
discovery.uri=$url
node.environment=test
node.id=$1
node.bind-ip=127.0.0.1
node.internal-address=127.0.0.1
END
  cat >"$dir/etc/catalog/lake.properties" <<END
connector.name=hive
hive.metastore=file
hive.metastore.catalog.dir=file://$run/metastore
hive.timestamp-precision=MICROSECONDS
hive.parquet.time-zone=UTC
hive.allow-drop-table=true
END
  (
    cd "$dir"
    "$home/bin/java" -Xmx2G -XX:+UseG1GC -XX:TieredStopAtLevel=1 -Djdk.attach.allowAttachSelf=true -Dconfig="$dir/etc/config.properties" \
      -cp "$home/opt/trino-server/lib/*" io.trino.server.TrinoServer >log 2>&1 </dev/null &
    echo $! >pid
  )
}

start() {
  stop
  if [ ! -d "$home/opt/trino-server" ]; then
    micromamba create --yes --quiet --prefix "$home" --override-channels --channel conda-forge "trino-server=$version" >&2
  fi
  mkdir -p -m 700 "$run"
  mkdir "$run/metastore"
  node coordinator true "$port"
  node worker false $((port + 1))
  for _ in $(seq 300); do
    if grep -qs "SERVER STARTED" "$run/coordinator/log" && grep -qs "SERVER STARTED" "$run/worker/log"; then
      echo "$url"
      return
    fi
    for name in coordinator worker; do
      kill -0 "$(cat "$run/$name/pid")" 2>/dev/null || break 2
    done
    sleep 1
  done
  tail -n 30 "$run"/*/log >&2
  stop
  echo "Trino did not start." >&2
  exit 1
}

case "${1:-}" in
  start | stop) "$1" ;;
  *) echo "usage: $0 start|stop" >&2 && exit 2 ;;
esac
