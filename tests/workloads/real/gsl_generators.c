// Random walks on two threads, each with a generator of its own.
#include <gsl/gsl_rng.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { THREADS = 2, STEPS = 200000000 };

struct walker {
    pthread_t thread;
    gsl_rng *generator;
    unsigned long seed;
    double position;
};

static void *random_walk(void *argument) {
    struct walker *walker = argument;
    gsl_rng *generator = walker->generator ? walker->generator : gsl_rng_alloc(gsl_rng_taus2);
    gsl_rng_set(generator, walker->seed);
    double position = 0;
    for (int i = 0; i < STEPS; i++) position += gsl_rng_uniform(generator) - 0.5;
    walker->position = position;
    gsl_rng_free(generator);
    return NULL;
}

int main(int argc, char **argv) {
    int in_main = argc > 1 && !strcmp(argv[1], "main");
    struct walker walkers[THREADS];
    for (int i = 0; i < THREADS; i++)
        walkers[i] = (struct walker){.generator = in_main ? gsl_rng_alloc(gsl_rng_taus2) : NULL, .seed = i + 1};
    for (int i = 0; i < THREADS; i++) pthread_create(&walkers[i].thread, NULL, random_walk, &walkers[i]);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(walkers[i].thread, NULL);
        printf("%f\n", walkers[i].position);
    }
}
