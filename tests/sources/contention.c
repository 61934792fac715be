/* Contended and uncontended pthread locks, beside threads that only wait. It prints how long it
   waited for `hot`, by its own clock. With an argument, it contends until a line of input
   makes it keep the lock. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t hot = PTHREAD_MUTEX_INITIALIZER, calm = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER, pool = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;
static long waited, rounds = 20;
static int is_done;
static sem_t gone;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

__attribute__((noipa)) static void book(void) {
    long start = now();
    pthread_mutex_lock(&hot);
    waited += now() - start;
    usleep(5000);
    pthread_mutex_unlock(&hot);
}

static void *customer(void *unused) {
    for (long round = 0; round < rounds; round++) {
        book();
        usleep(1000);
    }
    return unused;
}

static void *idler(void *unused) {
    pthread_mutex_lock(&pool);
    while (!is_done) pthread_cond_wait(&finished, &pool);
    pthread_mutex_unlock(&pool);
    return unused;
}

static void *impatient(void *unused) {
    struct timespec deadline = {time(0) + 3, 0};
    pthread_mutex_timedlock(&held, &deadline);
    sem_post(&gone);
    return unused;
}

int main(int count, char **arguments) {
    pthread_t threads[8];
    if (count > 1) {
        rounds = 1L << 40;
        puts("ready");
        fflush(stdout);
    }
    sem_init(&gone, 0, 0);
    pthread_mutex_lock(&held);
    for (int index = 0; index < 8; index++)
        pthread_create(&threads[index], 0, index < 3 ? customer : index == 3 ? impatient : idler, 0);
    for (int round = 0; round < 1000; round++) {
        pthread_mutex_lock(&calm);
        pthread_mutex_unlock(&calm);
    }
    if (count > 1 && getchar() != EOF) pthread_mutex_lock(&hot);
    for (int index = 0; index < 3; index++) pthread_join(threads[index], 0);
    sem_wait(&gone);
    pthread_join(threads[3], 0);
    pthread_mutex_lock(&pool);
    is_done = 1;
    pthread_mutex_unlock(&pool);
    pthread_cond_broadcast(&finished);
    for (int index = 4; index < 8; index++) pthread_join(threads[index], 0);
    printf("waited=%ld\n", waited);
}
