# shellcheck shell=bash disable=SC2154
# xargs compresses files side by side, and comes to the one large file last. Fix: start with it.
# why: imbalance; xz big
# gain: 1.18
# keeps work: yes
debian xz-utils
if [[ ! -f big ]]; then
    for small in s{1..6}; do shuf -i 1-100000 >"$small"; done
    shuf -i 1-500000 >big
fi
either 's1 s2 s3 s4 s5 s6 big' 'big s1 s2 s3 s4 s5 s6' >inputs
job xargs -a inputs -P "$(nproc)" -n 1 xz --stdout
