# shellcheck shell=bash disable=SC2154
# A simulation gives each thread a GSL generator, but allocates them in a row, so their states share cache lines.
# Fix: each thread allocates its own.
# c2c: any; false sharing; gsl_rng|taus|libgsl; random_walk
# gain: 3.7
# keeps work: yes
debian gcc libgsl-dev
built walk gsl_generators.c || gcc -O2 -g -Wall -Werror -pthread -o walk "$here/gsl_generators.c" -lgsl -lgslcblas -lm
job ./walk "$(either main thread)"
