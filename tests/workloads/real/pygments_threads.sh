# shellcheck shell=bash disable=SC2154
# Pygments highlights source files on a pool of threads, which take turns at the GIL. Fix: a pool of processes.
# scale: lock; GIL
# gain: 2.1
# keeps work: yes
debian python3-pygments
job /usr/bin/python3 "$here/pygments_threads.py" "$(either threads processes)"
