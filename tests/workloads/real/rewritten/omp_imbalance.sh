# shellcheck shell=bash disable=SC2154
# OpenMP splits a triangle's rows into equal counts, so the last thread has most of the work. Fix: a dynamic schedule.
# why: imbalance; solve_row
# gain: 1.7
# keeps work: yes
debian gcc libc6-dev
built omp omp.c || gcc -O2 -g -Wall -Werror -fopenmp -o omp "$here/omp.c"
OMP_SCHEDULE=$(either static dynamic) job ./omp rows
