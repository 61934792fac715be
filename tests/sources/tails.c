/* Functions that end in a tail call, each with a caller that makes the call hard to follow. The
   argument picks one. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PROBED __attribute__((noipa))

volatile int sink;
static jmp_buf escape;

PROBED void reply(int value) { sink = value; }
PROBED void other(int value) { sink = -value; }
PROBED void check(int value) {
    if (value) longjmp(escape, 1);
}
void (*volatile callback)(int) = other;

/* One call site calls all three. The first two never reach `reply`, and the third always does. */
PROBED void escapes(int value) {
    check(value);
    reply(value);
}
PROBED void strays(int value) { value ? callback(value) : reply(value); }
PROBED void sibling(int value) { reply(value + 1); }
void (*volatile handlers[])(int) = {escapes, sibling, strays, sibling};

static void siblings(void) {
    for (volatile int round = 0; round < 20; round++) {
        if (!setjmp(escape)) handlers[round % 4](1);
        usleep(20000);
    }
}

/* The loader picks the implementation of `memcpy`. */
char from[9000], to[9000];
PROBED void snapshot(int length) { memcpy(to, from, length); }

/* Only the C library calls this, so its call site is known only once it has been called. */
PROBED int subtract(const void *one, const void *other) { return *(int *)one - *(int *)other; }
int (*volatile order)(const void *, const void *) = subtract;
PROBED int compare(const void *one, const void *other) { return order(one, other); }

static void sort(int times) {
    while (times--) qsort((int[]){2, 1}, 2, sizeof(int), compare);
}

/* `reply` is busy for others, and the caller of `sibling` is known only at run time. */
static void busy(int times) {
    while (times--) reply(times);
    handlers[1](1);
}

/* It has no tail call, so it can be patched, while `compare` needs uprobes. */
PROBED void asks(void) { sink = getpgid(0); }

static void sort_between_questions(void) {
    for (int round = 0; round < 2000; round++) {
        if (round % 100 == 50) sort(1);
        asks();
        usleep(1);
    }
}

int main(int count, char **words) {
    if (count > 1 && !strcmp(words[1], "siblings")) siblings();
    for (int round = 0; count > 1 && !strcmp(words[1], "copies") && round < 20; round++) snapshot(sink + 8000);
    if (count > 1 && !strcmp(words[1], "sort")) sort(3);
    if (count > 1 && !strcmp(words[1], "questions")) sort_between_questions();
    if (count > 1) return 0;

    /* Each line of input is `s` or `b` and a number. */
    char line[32];
    for (puts("ready"); fflush(stdout), fgets(line, sizeof line, stdin); puts("done"))
        (*line == 's' ? sort : busy)(atoi(line + 1));
}
