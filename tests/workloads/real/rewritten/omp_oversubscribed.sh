# shellcheck shell=bash disable=SC2154
# One OpenMP program runs for each CPU, and each starts a thread for each CPU. Fix: OMP_NUM_THREADS=1.
# why: oversubscription; OMP_NUM_THREADS
# gain: 65
# keeps work: no
debian gcc libc6-dev
built omp omp.c || gcc -O2 -g -Wall -Werror -fopenmp -o omp "$here/omp.c"
seq "$(nproc)" >inputs
job env "OMP_NUM_THREADS=$(either "$(nproc)" 1)" xargs -a inputs -P 0 -n 1 ./omp grid
