# shellcheck shell=bash disable=SC2154
# lighttpd checks a bcrypt password in its event loop for each request of a status poller, and the public page waits.
# Fix: auth.cache.
# latency: queued; crypt
# gain: 104
# keeps work: no
debian lighttpd apache2-utils wrk curl
mkdir -p www/admin
echo hello >www/index.html
echo ok >www/admin/status
[[ -f users ]] || htpasswd -cbB -C 10 users monitor example
cat >lighttpd.conf <<END
server.modules = ("mod_auth", "mod_authn_file")
server.bind = "127.0.0.1"
server.port = 21110
server.document-root = "$PWD/www"
auth.backend = "htpasswd"
auth.backend.htpasswd.userfile = "$PWD/users"
auth.require = ("/admin" => ("method" => "basic", "realm" => "admin", "require" => "valid-user"))
$(either '' 'auth.cache = ("max-age" => "600")')
END
echo 'function delay() return 2 end
function done(_, latency) print("speed " .. 1e6 / latency:percentile(99)) end' >paced.lua
serve 21110 lighttpd -D -f lighttpd.conf
curl -fsS -u monitor:example http://127.0.0.1:21110/admin/status >/dev/null
client bash -c '
    curl -fsS --rate 4/s -u monitor:example "http://127.0.0.1:21110/admin/status?[1-12]" >/dev/null &
    wrk -t1 -c32 -d3s -s paced.lua http://127.0.0.1:21110/index.html
    wait $!' >load.log
grep ^speed load.log
