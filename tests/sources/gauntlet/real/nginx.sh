# Starts ./nginx on private sockets, prints `ready`, and works once its input ends.
set -eu
seq 20000 >numbers.txt
cat >nginx.conf <<END
daemon off;
worker_processes 2;
pid nginx.pid;
events {}
http {
    access_log off;
    $(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $kind;"; done)
    server {
        listen unix:$PWD/back;
        root $PWD;
        sendfile on;
    }
    server {
        listen unix:$PWD/front;
        gzip on;
        gzip_types text/plain;
        location ~ ^/hello/(\w+) { return 200 "hello \$1\n"; }
        location / { proxy_pass http://unix:$PWD/back; }
    }
}
END
./nginx -p "$PWD" -c nginx.conf -e errors.log &
server=$!
trap 'kill $server 2>/dev/null' EXIT
get() { curl -qs --noproxy '*' --unix-socket front "$@"; }
until get http://localhost/hello/there >/dev/null; do kill -0 $server; sleep 0.05; done
echo ready
cat >/dev/null

get 'http://localhost/hello/[1-40]' | grep -c '^hello [0-9]*$'
# The master forks new workers. Each proxied request is two.
kill -HUP $server
for _ in 1 2 3 4; do
    get --compressed http://localhost/numbers.txt | cmp - numbers.txt
done
get -o /dev/null -w '%{http_code}\n' http://localhost/absent
kill -QUIT $server
wait $server
trap - EXIT
echo "$(grep -c 'exited on signal' errors.log) workers crashed"
