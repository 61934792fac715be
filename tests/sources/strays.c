// Calls that lose their thread, or their process's name. The argument picks one kind.
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

static volatile long sink;
static ucontext_t scheduler, coroutine;
static sigjmp_buf again;

KEPT void inner(long microseconds) {
    if (microseconds) usleep(microseconds);
    sink++;
}

KEPT void outer(long microseconds) {
    if (microseconds == -1) pthread_exit(0);
    if (microseconds == -2) swapcontext(&coroutine, &scheduler);
    inner(microseconds < 0 ? 0 : microseconds);
    sink++;
}

static void *call(void *microseconds) {
    outer((long)microseconds);
    return 0;
}

static void on_thread(void *(*start)(void *), long argument) {
    pthread_t thread;
    pthread_create(&thread, 0, start, (void *)argument);
    pthread_join(thread, 0);
}

// The C library does not know of the first child. In the second, a thread makes the first call and ends.
static void forks(void) {
    for (int is_raw = 1; is_raw >= 0; is_raw--) {
        int child = is_raw ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
        if (child == 0) {
            if (!is_raw) on_thread(call, 0);
            outer(500000);
            _exit(0);
        }
        outer(1000);
        printf("%s=%d\n", is_raw ? "raw" : "threaded", child);
        wait(0);
    }
    printf("parent=%d\n", getpid());
}

static void jump(int signal) { siglongjmp(again, signal); }

// Most of these jumps leave a hook.
static void jumps(void) {
    static volatile int left = 50;
    signal(SIGALRM, jump);
    sigsetjmp(again, 1);
    if (left-- > 0) {
        ualarm(500, 0);
        for (;;) outer(0);
    }
    outer(300000);
}

static void suspend(void) { outer(-2); }

static void *resume(void *unused) {
    swapcontext(&scheduler, &coroutine);
    return unused;
}

static void migrates(void) {
    static char stack[1 << 16];
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    coroutine.uc_link = &scheduler;
    makecontext(&coroutine, suspend, 0);
    resume(0);
    on_thread(resume, 0);
    for (int round = 0; round < 700; round++) usleep(1000), inner(0);
}

int main(int count, char **words) {
    if (!strcmp(words[1], "forks")) forks();
    if (!strcmp(words[1], "jumps")) jumps();
    if (!strcmp(words[1], "migrates")) migrates();
    if (!strcmp(words[1], "dies")) on_thread(call, -1), sleep(1);
#ifdef SETS_THREAD_POINTER
    // As an emulator does, for the code of its guest.
    void *own;
    __asm__ volatile("rdfsbase %0; wrfsbase %1" : "=&r"(own) : "r"(4096L) : "memory");
    outer(0);
    __asm__ volatile("wrfsbase %0" : : "r"(own) : "memory");
#endif
}
