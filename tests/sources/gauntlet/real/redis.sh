# Starts ./redis-server on a private socket, prints `ready`, and works once its input ends.
set -eu
rm -f dump.rdb
./redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes >server.log &
server=$!
trap 'kill $server 2>/dev/null' EXIT
ask() { redis-cli -s socket "$@"; }
until ask ping >/dev/null 2>&1; do kill -0 $server; sleep 0.05; done
echo ready
cat >/dev/null

for i in $(seq 100); do
    printf '%s\n' "lpush list $i" "zadd ranks $i member$i" "hset hash field$i $i" "incrby sum $i" \
        "pfadd distinct $((i % 10))" "xadd stream $i-0 field $i"
done | ask >/dev/null
echo "sum $(ask get sum), lowest $(ask sort list limit 0 1), rank $(ask zrank ranks member42)"
# Lua reports an error by longjmp.
ask eval 'local caught = 0
    for i = 1, 20 do if not pcall(error, i) then caught = caught + 1 end end
    return cjson.encode({caught = caught})' 0
# A child writes the snapshot, and a thread frees the old values.
before=$(ask debug digest)
ask bgsave >/dev/null
until ask info persistence | grep -q rdb_bgsave_in_progress:0; do sleep 0.1; done
ask unlink ranks hash >/dev/null
ask debug reload nosave >/dev/null
[ "$(ask debug digest)" = "$before" ] && echo "the snapshot is whole"
ask shutdown nosave
wait $server
trap - EXIT
