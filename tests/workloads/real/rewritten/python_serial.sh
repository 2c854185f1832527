# shellcheck shell=bash disable=SC2154
# A Python job builds its index in the parent, and only then renders pages on a pool of processes.
# Fix: build the index on the pool too.
# why: serial; build_index
# gain: 1.34
# keeps work: yes
job python3 "$here/python_serial.py" "$(either parent pool)"
