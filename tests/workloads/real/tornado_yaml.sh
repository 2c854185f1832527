# shellcheck shell=bash disable=SC2154
# A Tornado server reloads its feature flags twice a second, on the loop, with PyYAML's parser in Python. Fix: libyaml's.
# latency: queued; reload_flags
# gain: 12
# keeps work: no
debian hey python3-tornado python3-yaml
[[ -f flags.yaml ]] || seq --format 'flag%g: {enabled: true, share: 25, regions: [eu, us]}' 250 >flags.yaml
serve 21202 /usr/bin/python3 "$here/tornado_yaml.py" "$(either SafeLoader CSafeLoader)"
inverse_p99 -c 6 -q 50 http://127.0.0.1:21202/flag7
