// Solves one linear system again and again. OpenBLAS's threads call sched_yield while they wait.
// flags: -lopenblas
#include <stdlib.h>
#include <string.h>

#define SIZE 400

void dgesv_(int *, int *, double *, int *, int *, double *, int *, int *);

int main(void) {
    static double matrix[SIZE * SIZE], copy[SIZE * SIZE], side[SIZE];
    int size = SIZE, one = 1, status, pivots[SIZE];
    for (int i = 0; i < SIZE * SIZE; i++) matrix[i] = drand48();
    for (int round = 0; round < 600; round++) {
        memcpy(copy, matrix, sizeof copy);
        memcpy(side, matrix, sizeof side);
        dgesv_(&size, &one, copy, &size, pivots, side, &size, &status);
    }
}
