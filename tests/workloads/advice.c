// Sharing of a known cost: `advice CASE SECONDS`. With -DADVISED, each case does as c2c advises.
// It prints how many rounds its two workers made in a second.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef ADVISED
#define ALIGNED __attribute__((aligned(64)))
enum { IS_ADVISED = 1 };
#else
#define ALIGNED
enum { IS_ADVISED = 0 };
#endif
#define OWN_LINE __attribute__((aligned(128)))
#define WORK __attribute__((noinline)) static long
#define EACH_ROUND for (; !atomic_load_explicit(&run.is_over, memory_order_relaxed); rounds++)

static struct OWN_LINE {
    atomic_int is_over;
} run;

static struct OWN_LINE {
    atomic_long sent ALIGNED;
    atomic_long received ALIGNED;
} peers[128], many_peers[2048];

struct ALIGNED reader {
    atomic_long epoch;
    atomic_long retired;
};
static struct reader *readers;

// Unaligned, one worker's sums share a line with the next one's input.
typedef struct ALIGNED {
    const signed char *input;
    long sums[5];
} tally;
static tally *tallies;

static struct OWN_LINE {
    volatile long weights[7];
    volatile long epoch ALIGNED;
} table;

static struct OWN_LINE {
    atomic_int busy;
    long entries;
} journal;

static struct OWN_LINE {
    pthread_rwlock_t lock;
} registry = {PTHREAD_RWLOCK_INITIALIZER};

static struct OWN_LINE {
    atomic_long served;
    volatile long limit;
} quota;

static unsigned long next(unsigned long random) { return random * 6364136223846793005 + 1; }

WORK count_packets(long side) {
    long rounds = 0;
    unsigned long random = (unsigned long)side;
    EACH_ROUND {
        random = next(random);
        atomic_fetch_add(side ? &peers[random >> 57].sent : &peers[random >> 57].received, 1);
    }
    return rounds;
}

WORK count_widely(long side) {
    long rounds = 0;
    unsigned long random = (unsigned long)side;
    EACH_ROUND {
        random = next(random);
        unsigned long at = random >> 53;
        atomic_fetch_add(side ? &many_peers[at].sent : &many_peers[at].received, 1);
    }
    return rounds;
}

WORK advance(struct reader *own) {
    long rounds = 0;
    EACH_ROUND {
        atomic_fetch_add(&own->epoch, 1);
        atomic_fetch_add(&own->retired, 1);
    }
    return rounds;
}

WORK read_own(long side) { return advance(&readers[side]); }

// Unoptimised code loads each field into the register that held its address.
__attribute__((optimize("O0"))) WORK add_up(tally *own) {
    long rounds = 0;
    EACH_ROUND {
        own->sums[0] += own->input[0];
        own->sums[1] += own->input[1];
        own->sums[2] += own->input[0] * own->input[0];
        own->sums[3] += own->input[1] * own->input[1];
        own->sums[4] += own->input[0] * own->input[1];
    }
    return rounds;
}

WORK add_own(long side) {
    tallies[side].input = (const signed char *)"ab";
    return add_up(&tallies[side]);
}

WORK score(long side) {
    long rounds = 0;
    unsigned long sum = (unsigned long)side;
    EACH_ROUND {
        sum += (unsigned long)table.weights[(sum >> 60) % 7];
        if (side && rounds % 65536 == 0)
            table.epoch = rounds;
    }
    return rounds;
}

WORK render(long steps) {
    unsigned long random = 1;
    while (steps--) {
        random = next(random);
        __asm__ volatile("" : "+r"(random));
    }
    return (long)random;
}

WORK append(long side) {
    long rounds = 0;
    EACH_ROUND {
        render(IS_ADVISED ? 30000 : 3000);
        while (atomic_exchange(&journal.busy, 1))
            while (atomic_load_explicit(&journal.busy, memory_order_relaxed)) {}
        render(IS_ADVISED ? 0 : 27000);
        journal.entries += side;
        atomic_store_explicit(&journal.busy, 0, memory_order_release);
    }
    return rounds;
}

WORK look_up(long side) {
    long rounds = 0;
    EACH_ROUND {
        if (!IS_ADVISED || rounds == side) {
            pthread_rwlock_rdlock(&registry.lock); // the read lock
            pthread_rwlock_unlock(&registry.lock);
        }
        render(10);
    }
    return rounds;
}

WORK glance(long side) {
    long rounds = 0;
    EACH_ROUND {
        if (side)
            render(1000000 + quota.limit);
        else
            atomic_fetch_add(&quota.served, 1);
    }
    return rounds;
}

static const struct {
    const char *name;
    long (*work)(long side);
} cases[] = {
    {"spread", count_packets}, {"spread-widely", count_widely}, {"elements", read_own},
    {"harmless", score},       {"spinlock", append},            {"library", look_up},
    {"sums", add_own},         {"glance", glance},
};
static long (*chosen)(long side);

static void *work(void *side) {
    cpu_set_t allowed, one;
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&one);
    for (long cpu = 0, nth = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && nth++ == (long)side)
            CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
    return (void *)chosen((long)side);
}

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 3 && i < sizeof cases / sizeof *cases; i++)
        if (strcmp(cases[i].name, argv[1]) == 0)
            chosen = cases[i].work;
    if (!chosen)
        return 2;
    readers = memset(aligned_alloc(128, 128), 0, 128);
    tallies = (tally *)((char *)memset(aligned_alloc(128, 256), 0, 256) + (IS_ADVISED ? 0 : 8));
    double seconds = strtod(argv[2], NULL), rounds = 0;
    pthread_t threads[2];
    for (long side = 0; side < 2; side++)
        pthread_create(&threads[side], NULL, work, (void *)side);
    usleep((useconds_t)(seconds * 1e6));
    atomic_store(&run.is_over, 1);
    for (int side = 0; side < 2; side++) {
        void *made;
        pthread_join(threads[side], &made);
        rounds += (double)(long)made;
        // A read of a worker's result after its end is no sharing.
        (void)atomic_load(&readers[side].epoch);
    }
    fprintf(stderr, "rate %.0f\n", rounds / seconds);
    return 0;
}
