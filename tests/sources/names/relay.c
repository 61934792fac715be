// Requests that begin on one thread and end on another, in the reverse order. It prints how long they took.
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

struct request {
    const char *path;
    long id;
} requests[] = {{"/slow", 1}, {"/fast", 2}, {"/fast", 3}, {"/lost", 4}};

KEEP void job_accept(struct request *request) { __asm__ volatile("" : : "g"(request)); }
KEEP void job_finish(long id) { __asm__ volatile("" : : "g"(id)); }
KEEP void tick(void) { __asm__ volatile(""); }

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long least, most;

static void *finish_all(void *unused) {
    job_finish(3), job_finish(2);
    usleep(20000);
    least += now();
    job_finish(1);
    most += now();
    return unused;
}

int main(void) {
    pthread_t thread;
    most = -now();
    job_accept(&requests[0]);
    least = -now();
    for (int index = 1; index < 4; index++) job_accept(&requests[index]);
    pthread_create(&thread, NULL, finish_all, NULL);
    pthread_join(thread, NULL);
    for (int index = 0; index < 5; index++) tick();
    printf("least=%ld most=%ld\n", least, most);
}
