// A service whose slow calls have known causes. Each argument plants one, and `serve` is timed.
// It prints how many slow calls each cause has made, and by its own clock how long they took.
//
// Usage: planted SECONDS CAUSE...

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))
// It keeps the call before it from becoming a jump.
#define STAY __asm__ volatile("")

enum cause { LOOP, OTHER_LOOP, LOCK, IO, FAULTS, NAP, NEIGHBOUR, CHATTY, EVEN, CAUSES };
static const char *const names[] = {"loop", "other-loop", "lock", "io", "faults", "nap", "neighbour", "chatty", "even"};
static int is_planted[CAUSES];
static long slow_calls[CAUSES], slow_nanos[CAUSES];

static pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t audit_wanted, audit_begun, answer_wanted, hog_wanted;
static int fifo, pings[2], pongs[2];
static volatile unsigned long sink;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000l + time.tv_nsec;
}

static inline __attribute__((always_inline)) void churn(long nanos) {
    for (long end = now() + nanos; now() < end;)
        for (int round = 0; round < 2000; round++) sink += round; // the line of churn
}

NOINLINE void parse_request(long nanos) { churn(nanos); STAY; }
NOINLINE void rehash_table(void) { churn(8000000); STAY; } // the line of rehash_table
NOINLINE void grow_index(void) { rehash_table(); STAY; }
NOINLINE void compact_log(void) { churn(8000000); STAY; }

NOINLINE void store(int cause) {
    if (cause == LOOP) grow_index();
    if (cause == OTHER_LOOP) compact_log();
    STAY;
}

NOINLINE void book_entry(void) {
    pthread_mutex_lock(&ledger_lock); // the line of book_entry
    pthread_mutex_unlock(&ledger_lock);
    STAY;
}

NOINLINE void audit_ledger(void) {
    pthread_mutex_lock(&ledger_lock);
    sem_post(&audit_begun);
    usleep(8000);
    pthread_mutex_unlock(&ledger_lock); // the line of audit_ledger
    STAY;
}

NOINLINE void fetch_rates(void) {
    char byte;
    sink += read(fifo, &byte, 1);
}

NOINLINE void fill_cache(void) {
    enum { BYTES = 4 << 20 };
    for (long end = now() + 8000000; now() < end;) {
        volatile char *pages = mmap(NULL, BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise((void *)pages, BYTES, MADV_NOHUGEPAGE);
        for (long at = 0; at < BYTES; at += 4096) pages[at] = 1;
        munmap((void *)pages, BYTES);
    }
}

NOINLINE void back_off(void) { usleep(8000); STAY; }

NOINLINE void ask_peer(void) {
    char byte = 0;
    sink += write(pings[1], &byte, 1);
    sink += read(pongs[0], &byte, 1);
}

NOINLINE void serve(int cause) {
    if (cause == NEIGHBOUR) sem_post(&hog_wanted);
    parse_request(is_planted[EVEN] ? 5000000 : 20000);
    if (is_planted[CHATTY]) ask_peer();
    store(cause);
    book_entry();
    if (cause == IO) fetch_rates();
    if (cause == FAULTS) fill_cache();
    if (cause == NAP) back_off();
    STAY;
}

static void *auditor(void *unused) {
    for (;;) if (sem_wait(&audit_wanted) == 0) audit_ledger();
}

static void *answerer(void *unused) {
    for (;;) {
        sem_wait(&answer_wanted);
        usleep(8000);
        sink += write(fifo, "", 1);
    }
}

static void *peer(void *unused) {
    for (char byte; read(pings[0], &byte, 1) == 1;) sink += write(pongs[1], &byte, 1);
    return NULL;
}

static void *hog(void *unused) {
    prctl(PR_SET_NAME, "hog");
    pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1});
    for (;;) if (sem_wait(&hog_wanted) == 0) churn(8000000);
}

static void start_helpers(void) {
    if (is_planted[NEIGHBOUR]) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET(sched_getcpu(), &cpus);
        sched_setaffinity(0, sizeof cpus, &cpus);
    }
    if (pipe(pings) || pipe(pongs)) exit(1);
    fifo = open("rates.fifo", O_RDWR);
    void *(*helpers[])(void *) = {auditor, answerer, peer, hog};
    pthread_t thread;
    for (int index = 0; index < 4; index++) pthread_create(&thread, NULL, helpers[index], NULL);
    usleep(20000);
}

// The planted causes take turns, in one call of 300.
static int cause_of(long call) {
    static int turn;
    for (int tried = 0; call % 300 == 299 && tried < CHATTY; tried++)
        if (is_planted[++turn % CHATTY]) return turn % CHATTY;
    return CAUSES;
}

int main(int count, char **arguments) {
    for (int index = 2; index < count; index++)
        for (int cause = 0; cause < CAUSES; cause++) is_planted[cause] |= !strcmp(arguments[index], names[cause]);
    start_helpers();
    long longest = 0;
    for (long call = 0, end = now() + atof(arguments[1]) * 1e9; now() < end; call++) {
        int cause = cause_of(call);
        if (cause == LOCK) sem_post(&audit_wanted), sem_wait(&audit_begun);
        if (cause == IO) sem_post(&answer_wanted);
        long start = now();
        serve(cause);
        long length = now() - start;
        if (length > longest) longest = length;
        if (cause < CAUSES) slow_calls[cause]++, slow_nanos[cause] += length;
    }
    printf("longest=%ld\n", longest);
    for (int cause = 0; cause < CAUSES; cause++)
        if (slow_calls[cause]) printf("%s=%ld %s_ns=%ld\n", names[cause], slow_calls[cause], names[cause], slow_nanos[cause]);
}
