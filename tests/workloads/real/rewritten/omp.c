// omp rows|grid: solves a triangle's rows, or relaxes a grid in many short steps.
#include <string.h>

static double grid[2][20000];
static volatile double result;

__attribute__((noipa)) static double solve_row(int row) {
    double sum = 1;
    for (int i = 0; i < row * row; i++) sum = sum * 0.999 + i;
    return sum;
}

__attribute__((noipa)) static void relax(const double *from, double *to) {
#pragma omp parallel for
    for (int i = 1; i < 19999; i++) to[i] = (from[i - 1] + from[i + 1] + 1) / 2.001;
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "grid")) {
        for (int step = 0; step < 600; step++) relax(grid[step % 2], grid[1 - step % 2]);
        return 0;
    }
    for (int round = 0; round < 20; round++) {
#pragma omp parallel for schedule(runtime)
        for (int row = 0; row < 600; row++) result = solve_row(row);
    }
}
