// The fixed half of each of the gauntlet's programs: it calls the generated functions from main, and
// from threads, children, coroutines and signal handlers. It compiles as C and as C++.
//
// Usage: PROGRAM LOG LIBRARY. It prints `ready`, and starts when its input ends.

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "flow.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (perror(#condition), _exit(99)))

enum { STACK_SIZE = 256 << 10, ROUNDS = 3, VENTURES = 12, TICKS = 30, TICK = SIGUSR2 };
// A program that hangs dies of SIGALRM after this many seconds.
enum { PATIENCE = 200 };

// One call of a function, in a flow of its own.
struct job {
    struct flow flow;
    body *function;
    word x;
    // For a thread, which posts `settled` when it is about to end or to wait for ever.
    char *alternate_stack;
    sem_t settled;
    int has_escaped;
};

struct coroutine {
    struct job job;
    ucontext_t own, resumer;
    int is_done;
};

static struct log *shared_log;
static const char *library_path;
static timer_t ticker;
// What this thread's next SIGUSR1 or SIGSEGV runs, and the page that is meant to fault.
static __thread struct job *interruption;
static __thread void *closed_page;
static __thread struct coroutine *starting;

static word now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ul + time.tv_nsec;
}

static char *map(void *address, size_t size, int protection) {
    void *memory = mmap(address, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(memory != MAP_FAILED && (!address || memory == address));
    return (char *)memory;
}

static void mask_ticks(int how) {
    sigset_t ticks;
    sigemptyset(&ticks);
    sigaddset(&ticks, TICK);
    pthread_sigmask(how, &ticks, NULL);
}

int begin_call(struct flow *c) {
    if (c->depth >= c->max_depth || !HAS_FUEL) return 0;
    c->depth++;
    LOG(c, EVENT_CALL, 0, now());
    return 1;
}

word end_call(struct flow *c, word x) {
    LOG(c, EVENT_RETURN, 0, now());
    c->depth--;
    return MIX(1);
}

// Takes longer than a probe, so that a call which is ended too early falls below its bound.
word work(struct flow *c, word x) {
    word start = now();
    LOG(c, EVENT_CLOCK, 0, start);
    while (now() < start + PICK(40000)) {}
    LOG(c, EVENT_CLOCK, 0, now());
    return MIX(2);
}

word rarely(word x) { return MIX(3); }

struct escape shelter(struct flow *c, enum escape_kind kind, sigjmp_buf *buffer) {
    struct escape outer = c->escape;
    c->escape.kind = kind == THROW && c->is_asynchronous ? STAY : kind;
    c->escape.depth = c->depth;
    c->escape.buffer = buffer;
    return outer;
}

word land(struct flow *c) {
    c->depth = c->escape.depth;
    LOG(c, EVENT_LAND, c->depth, now());
    return c->carried + 1;
}

void escape(struct flow *c) {
    enum escape_kind kind = c->escape.kind;
    if (kind == JUMP) siglongjmp(*c->escape.buffer, 1);
    if (kind == EXIT_CHILD) _exit(c->carried >> 58);
    if (kind == EXIT_PROGRAM) exit(4 + (c->carried >> 59));
    // A tick's calls would be cut short at a point that the log cannot show.
    mask_ticks(SIG_BLOCK);
    c->job->has_escaped = 1;
    sem_post(&c->job->settled);
    if (kind == EXIT_THREAD) pthread_exit(NULL);
    for (;;) pause();
}

static void prepare(struct job *job, enum rank rank, body *function, word x) {
    static const word open_cell = 0;
    memset(job, 0, sizeof *job);
    job->function = function;
    job->x = x;
    struct flow *c = &job->flow;
    c->log = shared_log;
    c->id = __atomic_add_fetch(&shared_log->flows, 1, __ATOMIC_RELAXED);
    c->rank = rank;
    c->fuel = rank == CLEANUP ? 3 : 14;
    c->max_depth = 5;
    c->ventures = 1;
    c->cell = &open_cell;
    c->hook = FROM_TABLE;
    c->job = job;
}

// Every flow begins at this one call site.
static NOINLINE void run(struct job *job) {
    struct flow *c = &job->flow;
    word x = job->x;
    CALL(job->function);
    job->x = x;
}

static word result(const struct job *job) { return job->x + job->flow.cleaned; }

// Returns whether the job's call came back, rather than escaping by `kind` from the flow `escaper`.
static int run_sheltered(struct job *job, struct flow *escaper, enum escape_kind kind) {
    sigjmp_buf buffer;
    shelter(escaper, kind, &buffer);
    if (sigsetjmp(buffer, 1)) return 0;
#ifdef __cplusplus
    try {
        run(job);
    } catch (word) {
        return 0;
    }
#else
    run(job);
#endif
    return 1;
}

static enum escape_kind local_escape(word x) {
    if (PICK(3) == 0 && plan.jumps) return JUMP;
    if (PICK(3) == 1 && plan.throws) return THROW;
    return STAY;
}

static word run_to_end(struct job *job) {
    if (!run_sheltered(job, &job->flow, local_escape(job->x))) job->x = land(&job->flow);
    return result(job);
}

void clean_up(struct cleanup *cleanup) {
    struct flow *c = cleanup->flow;
    if (c->rank == CLEANUP) return;
    struct job job;
    prepare(&job, CLEANUP, cleanup->function, c->carried);
    job.flow.is_asynchronous = c->is_asynchronous;
    run(&job);
    c->cleaned += result(&job);
}

static int may_start(struct flow *c, enum rank least) {
    if (c->rank < least || c->ventures == 0) return 0;
    c->ventures--;
    return 1;
}

static void on_signal(int number, siginfo_t *info, void *context) {
    if (number == SIGSEGV && (!closed_page || info->si_addr != closed_page)) {
        // This is a real crash, which happens again on return.
        signal(SIGSEGV, SIG_DFL);
        return;
    }
    if (number == SIGSEGV) mprotect(closed_page, 1, PROT_READ);
    run(interruption);
}

static word raise_signal(struct flow *c, word x) { return x + raise(SIGUSR1); }

// Runs `victim`, which brings on a signal. The handler runs `function`, and may escape from both.
static word interrupt(struct job *victim, body *function, enum escape_kind kind) {
    struct job handler;
    prepare(&handler, PLAIN, function, victim->x);
    interruption = &handler;
    if (!run_sheltered(victim, &handler.flow, kind)) {
        handler.x = land(&handler.flow);
        victim->flow.escape.depth = 0;
        land(&victim->flow);
    }
    return result(victim) * 3 + result(&handler);
}

word in_signal(struct flow *c, body *function, word x) {
    if (!may_start(c, TASK)) return x;
    struct job victim;
    prepare(&victim, PLAIN, raise_signal, x);
    // An exception may not pass through raise.
    return interrupt(&victim, function, local_escape(x) == JUMP ? JUMP : STAY);
}

// The signal arrives in the middle of a leaf.
word in_fault(struct flow *c, body *function, word x) {
    if (!may_start(c, TASK)) return x;
    struct job victim;
    prepare(&victim, PLAIN, plan.leaf, x);
    closed_page = map(NULL, 1, PROT_NONE);
    victim.flow.cell = (word *)closed_page;
    x = interrupt(&victim, function, local_escape(x));
    munmap(closed_page, 1);
    closed_page = NULL;
    return x;
}

static void await_tick(void) {
    struct itimerspec soon = {{0, 0}, {0, 250000}};
    timer_settime(ticker, 0, &soon, NULL);
}

// Ticks arrive anywhere, and their number varies, so they stay out of the checksum.
static void on_tick(int number) {
    static word ticks;
    int saved_errno = errno;
    word x = ++ticks;
    MIX(4);
    struct job job;
    prepare(&job, PLAIN, FROM_TABLE, x);
    job.flow.is_asynchronous = 1;
    job.flow.fuel = 4;
    run(&job);
    if (ticks < TICKS) await_tick();
    errno = saved_errno;
}

static void use_alternate_stack(char *memory) {
    stack_t stack = {memory, 0, STACK_SIZE};
    REQUIRE(sigaltstack(&stack, NULL) == 0);
}

word yield(struct flow *c, word x) {
    if (c->coroutine) swapcontext(&c->coroutine->own, &c->coroutine->resumer);
    return x + 1;
}

static void coroutine_main(void) {
    struct coroutine *coroutine = starting;
    run(&coroutine->job);
    coroutine->is_done = 1;
}

static void *resume(void *argument) {
    struct coroutine *coroutine = starting = (struct coroutine *)argument;
    swapcontext(&coroutine->resumer, &coroutine->own);
    return NULL;
}

word in_coroutines(struct flow *c, body *function, word x) {
    if (!may_start(c, TASK)) return x;
    struct coroutine pair[2];
    for (struct coroutine *one = pair; one < pair + 2; one++) {
        prepare(&one->job, PLAIN, function, MIX(5));
        one->job.flow.coroutine = one;
        one->is_done = 0;
        getcontext(&one->own);
        one->own.uc_stack.ss_sp = map(NULL, STACK_SIZE, PROT_READ | PROT_WRITE);
        one->own.uc_stack.ss_size = STACK_SIZE;
        one->own.uc_link = &one->resumer;
        makecontext(&one->own, coroutine_main, 0);
    }
    void *stacks[2] = {pair[0].own.uc_stack.ss_sp, pair[1].own.uc_stack.ss_sp};
    for (int turn = 0, turns = 2 + PICK(12); turn < turns; turn++) {
        struct coroutine *one = &pair[turn % 2];
        if (one->is_done) continue;
        if (plan.migrates && turn % 3 == 2) {
            pthread_t thread;
            REQUIRE(pthread_create(&thread, NULL, resume, one) == 0);
            pthread_join(thread, NULL);
        } else {
            resume(one);
        }
    }
    // The first one's calls are destroyed, and later ones reuse its stack. The second stays suspended.
    pair[0].job.flow.escape.depth = 0;
    land(&pair[0].job.flow);
    munmap(stacks[0], STACK_SIZE);
    return result(&pair[0].job) * 3 + result(&pair[1].job);
}

static void *thread_main(void *argument) {
    struct job *job = (struct job *)argument;
    use_alternate_stack(job->alternate_stack);
    run(job);
    sem_post(&job->settled);
    return NULL;
}

word in_threads(struct flow *c, body *function, word x) {
    static const enum escape_kind endings[] = {STAY, PARK, EXIT_THREAD, AWAIT_CANCEL, AWAIT_CANCEL};
    if (!may_start(c, MAIN)) return x;
    struct job jobs[2];
    pthread_t threads[2];
    char *memory[2];
    for (int i = 0; i < 2; i++) {
        prepare(&jobs[i], TASK, function, MIX(6));
        shelter(&jobs[i].flow, endings[PICK(plan.cancels ? 5 : 2)], NULL);
        sem_init(&jobs[i].settled, 0, 0);
        memory[i] = map(NULL, 2 * STACK_SIZE, PROT_READ | PROT_WRITE);
        char *low = memory[i], *high = memory[i] + STACK_SIZE;
        jobs[i].alternate_stack = plan.alternate_stack_is_above ? high : low;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, plan.alternate_stack_is_above ? low : high, STACK_SIZE);
        REQUIRE(pthread_create(&threads[i], &attributes, thread_main, &jobs[i]) == 0);
    }
    for (int i = 0; i < 2; i++) {
        while (sem_wait(&jobs[i].settled) != 0) {}
        enum escape_kind ending = jobs[i].has_escaped ? jobs[i].flow.escape.kind : STAY;
        if (ending == PARK) continue;
        if (ending == AWAIT_CANCEL) pthread_cancel(threads[i]);
        pthread_join(threads[i], NULL);
        if (ending != STAY) jobs[i].x = land(&jobs[i].flow);
        munmap(memory[i], 2 * STACK_SIZE);
    }
    return result(&jobs[0]) * 3 + result(&jobs[1]);
}

// The function that forks returns twice. Only the parent began that call, so only it logs the return.
word in_child(struct flow *c, body *function, word x) {
    if (!may_start(c, MAIN)) return x;
    struct job job;
    prepare(&job, PLAIN, NULL, x);
    begin_call(&job.flow);
    int child = plan.fork(&job.flow), status;
    REQUIRE(child >= 0);
    if (child == 0) {
        alarm(PATIENCE);
        prepare(&job, TASK, function, x);
        shelter(&job.flow, EXIT_CHILD, NULL);
        run(&job);
        _exit(result(&job) >> 58);
    }
    x = end_call(&job.flow, x);
    REQUIRE(waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status)) printf("a child died of signal %d\n", WTERMSIG(status));
    return x + status;
}

word with_library(struct flow *c, body *function, word x) {
    if (!may_start(c, MAIN)) return x;
    // A tick may need the loader, to bind a symbol.
    mask_ticks(SIG_BLOCK);
    void *library = dlopen(library_path, RTLD_LAZY);
    REQUIRE(library);
    body *const *exported = (body *const *)dlsym(library, "exported");
    mask_ticks(SIG_UNBLOCK);
    for (; *exported; exported++) {
        struct job job;
        prepare(&job, PLAIN, PICK(2) ? function : *exported, x);
        job.flow.hook = *exported;
        x = run_to_end(&job);
    }
    mask_ticks(SIG_BLOCK);
    dlclose(library);
    mask_ticks(SIG_UNBLOCK);
    return x;
}

static void handle_signals(void) {
    struct sigaction action;
    memset(&action, 0, sizeof action);
    // An exception that leaves a handler would leave its signal blocked.
    action.sa_flags = SA_ONSTACK | SA_SIGINFO | SA_NODEFER;
    action.sa_sigaction = on_signal;
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGSEGV, &action, NULL);
    if (!plan.ticks) return;
    action.sa_flags = SA_ONSTACK | SA_RESTART;
    action.sa_handler = on_tick;
    sigaction(TICK, &action, NULL);
    struct sigevent event;
    memset(&event, 0, sizeof event);
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = TICK;
    REQUIRE(timer_create(CLOCK_MONOTONIC, &event, &ticker) == 0);
    await_tick();
}

// The log is a shared file, so it holds the children's events too, and survives any exit.
static void open_log(const char *path) {
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    REQUIRE(file >= 0 && ftruncate(file, sizeof *shared_log) == 0);
    void *memory = mmap(NULL, sizeof *shared_log, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    REQUIRE(memory != MAP_FAILED);
    shared_log = (struct log *)memory;
}

int main(int count, char **arguments) {
    REQUIRE(count == 3);
    alarm(PATIENCE);
    open_log(arguments[1]);
    library_path = arguments[2];
    map(BUFFER, BUFFER_SIZE, PROT_READ | PROT_WRITE);
    memset(TEXT, '7', 300);
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    while (getchar() != EOF) {}

    char above[STACK_SIZE];
    use_alternate_stack(plan.alternate_stack_is_above ? above : map(NULL, STACK_SIZE, PROT_READ | PROT_WRITE));
    handle_signals();

    struct job job;
    word x = 1;
    for (int round = 0; round < ROUNDS; round++) {
        int ventures = VENTURES / ROUNDS;
        for (unsigned i = 0; i < plan.function_count; i++) {
            prepare(&job, MAIN, plan.functions[i], MIX(7));
            // They are spread over the round, so that the first functions do not take them all.
            int allowed = job.flow.ventures = ventures > 0 && PICK(2);
            x += run_to_end(&job);
            ventures -= allowed - job.flow.ventures;
        }
        if (plan.recursive) {
            // This is deeper than the kernel's return trampolines nest.
            prepare(&job, PLAIN, plan.recursive, MIX(8));
            job.flow.fuel = job.flow.max_depth = 100;
            x += run_to_end(&job);
        }
        printf("%lx\n", x);
    }
    for (unsigned i = 0; plan.exits_early && i < plan.function_count; i++) {
        prepare(&job, PLAIN, plan.functions[i], MIX(9));
        shelter(&job.flow, EXIT_PROGRAM, NULL);
        run(&job);
    }
    return 0;
}
