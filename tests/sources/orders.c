// Serves 10,000 orders on two threads once its input ends. The charge of order 4711 takes 200 ms.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

static volatile long sink;

KEPT void price(long id) { sink += id, sink *= 3; }

KEPT void charge(long id) {
    if (id == 4711) usleep(200000);
    sink -= id;
}

KEPT void order(long id, int tenant, const char *note) {
    price(id);
    charge(id);
    sink += tenant + (long)note;
}

static void *serve(void *first) {
    for (long id = (long)first; id < 10000; id += 2) order(id, id % 3, id % 2 ? "rush" : (char *)8);
    return 0;
}

int main(void) {
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    pthread_t other;
    pthread_create(&other, 0, serve, (void *)1);
    serve(0);
    pthread_join(other, 0);
    printf("pid=%d\n", getpid());
}
