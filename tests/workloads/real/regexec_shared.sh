# shellcheck shell=bash disable=SC2154
# Two threads match log lines against one regex_t, which glibc locks for the whole of each match. Fix: compile one for each.
# lock: any; regexec; parse_line
# gain: 3.3
# keeps work: yes
debian gcc libc6-dev
built parser regexec_shared.c || gcc -O2 -g -Wall -Werror -pthread -o parser "$here/regexec_shared.c"
job ./parser "$(either shared own)"
