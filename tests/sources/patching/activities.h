// What the threads of patient.c do. Each function does one round, and checks its outcome.
#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/wait.h>

// A timed wait that started again from its middle would end at least this late.
#define WAIT_MS 900
#define LATEST_MS 350
#define BLOCK (256 << 10)

static int never_ready, silent[2], stream[2], stuck[2];
static atomic_long signals_sent, signals_taken;
static int *guarded;

static void idle(void) { pause(); }
static void do_nothing(int) {}

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

KEEP uint64_t busy_leaf(uint64_t value) { return value * 6364136223846793005 + 1442695040888963407; }
KEEP uint64_t busy_relay(uint64_t value) { return busy_leaf(value ^ 0x5555); }
KEEP uint64_t busy_tree(uint64_t value, int depth) {
    if (depth == 0) return busy_relay(value);
    return busy_tree(value + 1, depth - 1) ^ busy_tree(value * 3, depth - 1) >> 1;
}

// Whether `value` is the same as in the first round of this thread.
#define CHECK_SAME(value) \
    do { \
        static __thread uint64_t first; \
        uint64_t present = (value); \
        first = first ? first : present; \
        CHECK(present == first); \
    } while (0)

static void calls(void) { CHECK_SAME(busy_tree(1, 10)); }

// It keeps general, vector and x87 registers and the red zone in use, and makes no call.
KEEP static uint64_t churn(uint64_t seed) {
    uint64_t a = seed, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8, i = 9, j = 10, k = 11, l = 12;
    double x = 1, y = 2, z = 3;
    long double wide = 1;
    volatile uint64_t below[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    for (int round = 0; round < 200000; round++) {
        a += b ^ l, b += c >> 1, c ^= d * 3, d += e, e ^= f << 1, f += g, g ^= h, h += i >> 2;
        i += j < k, j ^= k + a, k += l, l += below[round & 7] += a;
        x = x / 2 + (a & 15), y = y / 3 + x, z = z / 5 + y;
#ifdef __x86_64__
        wide = wide / 2 + z;
#endif
    }
    return a ^ b ^ c ^ d ^ e ^ f ^ g ^ h ^ i ^ j ^ k ^ l ^ (uint64_t)(1e9 * (x + y + z + (double)wide));
}

static void computing(void) { CHECK_SAME(churn(1)); }

#define TIMED(name, has_timed_out) \
    static void name(void) { \
        long start = milliseconds(); \
        CHECK(has_timed_out); \
        long name##_took = milliseconds() - start; \
        CHECK(name##_took >= WAIT_MS - 10 && name##_took < WAIT_MS + LATEST_MS); \
    }

static const struct timespec WAIT = {0, WAIT_MS * 1000000L};

static sigset_t only(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

static int await_signal(void) {
    sigset_t set = only(SIGUSR2);
    return sigtimedwait(&set, NULL, &WAIT);
}

TIMED(epoll, epoll_wait(never_ready, &(struct epoll_event){0}, 1, WAIT_MS) == 0)
TIMED(sigwaiting, await_signal() == -1 && errno == EAGAIN)
TIMED(receiving, recv(silent[0], &(char){0}, 1, 0) == -1 && errno == EAGAIN)
TIMED(sleeping, nanosleep(&WAIT, NULL) == 0)
TIMED(polling, poll(NULL, 0, WAIT_MS) == 0)

// The signal is pending throughout the wait, whose own mask holds it back.
static int select_while_pending(void) {
    sigset_t held = only(SIGALRM);
    signal(SIGALRM, do_nothing);
    ualarm(20000, 0);
    return pselect(0, NULL, NULL, NULL, &WAIT, &held);
}

TIMED(selecting, select_while_pending() == 0)

static void awaiting_bytes(void) {
    int pair[2], least = 100;
    char bytes[200] = {0};
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair) && write(pair[1], bytes, 10) == 10);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVLOWAT, &least, sizeof least);
    CHECK(read(pair[0], bytes, sizeof bytes) >= least);
}

static void sending_ignored(void) {
    kill(getpid(), SIGWINCH);
    usleep(2000);
}

// For most of the time, a child runs in this process's memory.
static void vforking(void) {
    int status;
    static long round;
    struct timespec delay = {0, round++ % 8 * 1000000};
    pid_t child = vfork();
    if (!child) nanosleep(&delay, NULL), execl("/bin/sleep", "sleep", "0.004", NULL), _exit(1);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

// It runs exec just as a tool is seizing the threads. If it had no CPU for that moment, it does so later.
static void fleeing(void) {
    char status[4096] = {0};
    int file = open("/proc/self/status", O_RDONLY);
    time_t latest = time(NULL) + 3;
    while (time(NULL) < latest && pread(file, status, sizeof status - 1, 0) > 0 && strstr(status, "TracerPid:\t0")) {}
    execl("/bin/echo", "echo", "errors=0", NULL);
}

static void brief_epoll(void) { CHECK(epoll_wait(never_ready, &(struct epoll_event){0}, 1, 1) == 0); }
static void endless_epoll(void) { CHECK(epoll_wait(never_ready, &(struct epoll_event){0}, 1, -1) > 0); }
static void long_epoll(void) { CHECK(epoll_wait(never_ready, &(struct epoll_event){0}, 1, 600000) == 0); }

// Each write is larger than a pipe, so that its thread is nearly always in the middle of one.
static void writing(void) {
    static unsigned char block[BLOCK];
    for (int index = 0; index < BLOCK; index++) block[index] = index % 251;
    CHECK(write(stream[1], block, BLOCK) == BLOCK);
}

static void reading(void) {
    static unsigned char piece[32 << 10];
    static long position;
    long length = read(stream[0], piece, sizeof piece);
    CHECK(length > 0 && piece[0] == position % BLOCK % 251);
    position += length;
    usleep(200);
}

KEEP int await_resumption(void) { return read(resumption[0], &(char){0}, 1); }

static void stuck_writing(void) {
    static char block[BLOCK];
    CHECK(write(stuck[1], block, BLOCK) == BLOCK);
    for (;;) pause();
}

static void late_reading(void) {
    static char block[BLOCK];
    await_resumption();
    for (;;) CHECK(read(stuck[0], block, BLOCK) > 0);
}

// Real-time signals are queued, so each one that is sent must arrive.
static void take_signal(int) { signals_taken += busy_relay(1) != 0; }

static void signalling(void) {
    sigset_t set = only(SIGRTMIN);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    for (int round = 0; round < 20; round++) {
        signals_sent++;
        CHECK(!sigqueue(getpid(), SIGRTMIN, (union sigval){0}));
        busy_tree(1, 4);
    }
}

static void allocating(void) {
    char *blocks[64];
    for (int index = 0; index < 64; index++) memset(blocks[index] = malloc(16 << index % 15), index, 16);
    for (int index = 0; index < 64; index++) CHECK(blocks[index][15] == index), free(blocks[index]);
}

static void *brief_thread(void *value) {
    allocating();
    return value;
}

static void spawning(void) {
    pthread_t thread;
    void *result;
    CHECK(!pthread_create(&thread, NULL, brief_thread, &thread) && !pthread_join(thread, &result) && result == &thread);
}

#ifndef STATIC
static void loading(void) {
    void *library = dlopen("libm.so.6", RTLD_NOW);
    CHECK(((double (*)(double))dlsym(library, "sqrt"))(49) == 7);
    dlclose(library);
}
#endif

// Its call comes so early that a full jump at its entry would cover the address that the call returns to.
KEEP int early(void) { return await_resumption() * 1000 + 42; }

static void asleep_under_call(void) {
    CHECK(early() == 42);
    for (;;) pause();
}

// It faults in its second instruction, which on x86-64 lies inside the window of its entry.
#ifdef __x86_64__
int peek(int *);
asm(".text\n.p2align 4\n.type peek, @function\npeek: push %rbx; mov (%rdi), %eax; pop %rbx; inc %eax; nopl 8(%rax,%rax); ret\n"
    ".size peek, .-peek\n.p2align 4");
#else
KEEP int peek(int *address) { return *address + 1; }
#endif

static void mend_fault(int) {
    await_resumption();
    mprotect(guarded, 4096, PROT_READ);
}

static void asleep_in_handler(void) {
    signal(SIGSEGV, mend_fault);
    CHECK(peek(guarded) == 1);
    for (;;) pause();
}

// A counter for each CPU, raised in a long restartable sequence. Its sum is exact only if the kernel
// aborts every sequence that is interrupted.
#if defined(__x86_64__) && !defined(STATIC)
#include <sys/rseq.h>
static long counters[CPU_SETSIZE];
static atomic_long commits, counting_threads, is_counting_over;

// Under its usual name, the section would make kernels before 5.13 refuse to patch this program.
static int try_to_count(void) {
    struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    asm goto(".pushsection .data.sequences, \"aw\"\n.balign 32\n3: .quad 0, 1f, 2f - 1f, 4f\n.popsection\n"
             "lea 3b(%%rip), %%rax; mov %%rax, 8(%0)\n"
             "1: mov 4(%0), %%edx; mov (%1,%%rdx,8), %%rax; mov $20000, %%ecx\n"
             "5: dec %%ecx; jnz 5b; inc %%rax; mov %%rax, (%1,%%rdx,8)\n"
             "2: jmp 6f\n.byte 0x0f, 0xb9, 0x3d\n.long 0x53053053\n4: jmp %l[aborted]\n6:"
             :: "r"(area), "r"(counters) : "rax", "rcx", "rdx", "memory", "cc" : aborted);
    return 1;
aborted:
    return 0;
}

static void counting(void) {
    counting_threads++;
    for (int round = 0; round < 1000 && !is_counting_over; round++) commits += try_to_count();
    counting_threads--;
}

static void check_counters(void) {
    long sum = 0;
    for (is_counting_over = 1; counting_threads; ) sched_yield();
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) sum += counters[cpu];
    CHECK(sum == commits);
}
#else
static void counting(void) {}
static void check_counters(void) {}
#endif

static const struct step ACTIVITIES[] = {
#define STEP(name) {#name, name}
    STEP(idle), STEP(calls), STEP(computing), STEP(counting), STEP(allocating), STEP(spawning), STEP(signalling),
    STEP(epoll), STEP(sigwaiting), STEP(receiving), STEP(sleeping), STEP(polling),
    STEP(selecting), STEP(awaiting_bytes), STEP(sending_ignored), STEP(vforking), STEP(fleeing),
    STEP(brief_epoll), STEP(endless_epoll), STEP(long_epoll),
    STEP(writing), STEP(reading), STEP(stuck_writing), STEP(late_reading),
    STEP(asleep_under_call), STEP(asleep_in_handler),
#ifndef STATIC
    STEP(loading),
#endif
};

static void prepare_activities(void) {
    struct timeval timeout = {0, WAIT_MS * 1000};
    sigset_t blocked = only(SIGUSR2);
    never_ready = epoll_create1(0);
    CHECK(!pipe(resumption) && !pipe(stream) && !pipe(stuck) && !socketpair(AF_UNIX, SOCK_STREAM, 0, silent));
    setsockopt(silent[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    guarded = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaddset(&blocked, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGRTMIN, take_signal);
}

static void check_activities(void) {
    long sent = signals_sent;
    for (int tries = 0; tries < 5000 && signals_taken < sent; tries++) usleep(1000);
    CHECK(signals_taken >= sent && signals_taken <= signals_sent);
    check_counters();
}
