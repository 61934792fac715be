/* The ways in which a C function can end. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define PROBED __attribute__((noipa))

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

PROBED int leaf(int value) { return value * 3 + 1; }
extern int leaf_alias(int) __attribute__((alias("leaf")));
PROBED void empty(void) {}

/* Two tail calls, the second into the C library. */
PROBED int inner(void) { return usleep(2000); }
PROBED int outer(void) { return inner(); }

/* Each level's time, by a clock inside it and by one around it. */
static long inside[3], around[3];
PROBED void levels(int depth);
static void timed_level(int depth) {
    long start = now();
    levels(depth);
    around[depth] = now() - start;
}
PROBED void levels(int depth) {
    long start = now();
    usleep(10000);
    if (depth > 0) timed_level(depth - 1);
    inside[depth] = now() - start;
}

volatile int sink;
PROBED void deep(int depth) {
    if (depth > 1) deep(depth - 1);
    sink++;
}

static jmp_buf escape;
PROBED void jumper(int round) {
    if (round % 2) longjmp(escape, 1);
    sink++;
}

/* Two calls overlap on one thread without nesting. */
static ucontext_t contexts[2];
PROBED void swapper(int from) {
    swapcontext(&contexts[from], &contexts[!from]);
    sink++;
}
static void coroutine(void) { swapper(1); }

__attribute__((cold, noipa)) void complain(int value) { sink += value; }
PROBED int with_cold_part(int value) {
    if (value % 4 == 0) {
        complain(value);
        complain(value + 1);
        return -1;
    }
    return value + sink;
}

PROBED int chooser(int value) {
    switch (value % 6) {
    case 0: return sink + 1;
    case 1: return sink * 3;
    case 2: return sink ^ 9;
    case 3: return sink / 5;
    case 4: return sink << 2;
    default: return 0;
    }
}

PROBED int through_pointer(int (*function)(int), int value) { return function(value); }

/* A function that ends in a clone of itself, which is called directly too. */
PROBED int its_clone(int value) __asm__("cloned.constprop.0");
PROBED int its_clone(int value) { return value + sink; }
PROBED int cloned(int value) { return its_clone(value + 1); }

#ifdef __x86_64__
/* Its first instruction is the head of a loop. */
__asm__(".text\n.globl countdown\n.type countdown, @function\n"
        "countdown: dec %edi\njnz countdown\nret\n.size countdown, .-countdown\n"
/* The kernel refuses its first instruction, and its last four bytes are data that look like `ret`. */
        ".globl with_data\n.type with_data, @function\n"
        "with_data: lock incl (%rdi)\nlea 1f(%rip), %rax\nmov (%rax), %eax\nret\n1: .long 0xc3c3c3c3\n.size with_data, .-with_data");
#else
__asm__(".text\n.globl countdown\n.type countdown, %function\n"
        "countdown: subs w0, w0, #1\nb.ne countdown\nret\n.size countdown, .-countdown\n"
        ".globl with_data\n.type with_data, %function\n"
        "with_data: ldr w1, [x0]\nadd w1, w1, #1\nstr w1, [x0]\nldr w0, 1f\nret\n1: .long 0xd65f03c0\n.size with_data, .-with_data");
#endif
void countdown(int);
unsigned with_data(volatile int *);

int main(void) {
    long sum = 0;
    for (volatile int round = 0; round < 20; round++) {
        sum += leaf(round) + with_cold_part(round) + chooser(round) + through_pointer(abs, round) + with_data(&sink);
        sum += cloned(round) + its_clone(round);
        empty();
        outer();
        countdown(5);
        if (!setjmp(escape)) jumper(round);
    }
    inner();
    timed_level(2);
    deep(1000);

    static char stack[1 << 16];
    getcontext(&contexts[1]);
    contexts[1].uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    contexts[1].uc_link = &contexts[0];
    makecontext(&contexts[1], coroutine, 0);
    swapper(0);
    swapcontext(&contexts[0], &contexts[1]);

    printf("sum=%ld sink=%d\n", sum, sink);
    for (int depth = 0; depth < 3; depth++)
        fprintf(stderr, "inside%d=%ld around%d=%ld\n", depth, inside[depth], depth, around[depth]);
    return 0;
}
