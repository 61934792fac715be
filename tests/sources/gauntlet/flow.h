// What the gauntlet's generated functions are made of. It compiles as C and as C++.
//
// A flow is one logical stack of calls: a round of main, a thread, a coroutine, a signal handler.
// Every flow appends events to one log, from which the harness works out each call's fate and the
// bounds of its duration. A function logs its entry inline, and the call site logs the return. So a
// leaf stays a leaf, and nothing follows a tail call.
//
// The macros expect the flow in `c` and the running checksum in `x`. Branches depend on `x` and on
// the flow alone, so the output is the same however the threads are scheduled.

#include <setjmp.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef unsigned long word;
struct flow;
typedef word body(struct flow *c, word x);

// The harness's truth.rs reads these three.
enum event_kind { EVENT_CALL = 1, EVENT_ENTER, EVENT_CLOCK, EVENT_RETURN, EVENT_LAND };
struct event {
    unsigned flow;
    unsigned short kind, detail;
    word value;
};
struct log {
    word length, flows;
    struct event events[1 << 20];
};

// How a flow leaves its calls without returning.
enum escape_kind { STAY, THROW, JUMP, EXIT_THREAD, AWAIT_CANCEL, PARK, EXIT_CHILD, EXIT_PROGRAM };
struct escape {
    enum escape_kind kind;
    int depth;
    sigjmp_buf *buffer;
};

// What a flow may start. Each rank may do all that the ones before it may.
enum rank { CLEANUP, PLAIN, TASK, MAIN };

struct flow {
    struct log *log;
    unsigned id;
    enum rank rank;
    // Calls and backward tail calls burn fuel, so any call graph ends.
    int fuel, depth, max_depth;
    // How many more threads, signals and the like it may start.
    int ventures;
    // It interrupted arbitrary code, so it must not allocate an exception.
    int is_asynchronous;
    struct escape escape;
    // The checksum that an escape carries, and the sum of what cleanups computed.
    word carried, cleaned;
    // Leaves read this, which may fault.
    const volatile word *cell;
    // A function of the opened library, or else one of the program.
    body *hook;
    struct coroutine *coroutine;
    struct job *job;
};

// What the generated program tells the runtime.
struct plan {
    body *const *functions;
    unsigned function_count;
    body *leaf, *recursive;
    int (*fork)(struct flow *c);
    int jumps, throws, ticks, cancels, migrates, exits_early, alternate_stack_is_above;
};
extern const struct plan plan;

struct cleanup {
    struct flow *flow;
    body *function;
};

int begin_call(struct flow *c);
word end_call(struct flow *c, word x);
word work(struct flow *c, word x);
__attribute__((cold)) word rarely(word x);
struct escape shelter(struct flow *c, enum escape_kind kind, sigjmp_buf *buffer);
word land(struct flow *c);
__attribute__((noreturn)) void escape(struct flow *c);
void clean_up(struct cleanup *cleanup);
word yield(struct flow *c, word x);

// Each of these runs `function` in new flows, if `c` may start them.
word in_signal(struct flow *c, body *function, word x);
word in_fault(struct flow *c, body *function, word x);
word in_coroutines(struct flow *c, body *function, word x);
word in_threads(struct flow *c, body *function, word x);
word in_child(struct flow *c, body *function, word x);
word with_library(struct flow *c, body *function, word x);

#ifdef __cplusplus
}
#endif

// What memcpy and memset return goes into the checksum, so their buffer has a fixed address.
#define BUFFER ((char *)0x1000000000)
#define BUFFER_SIZE 65536
#define TEXT (BUFFER + BUFFER_SIZE / 2)

#define LOG(c, what, its_detail, its_value)                                                  \
    do {                                                                                     \
        word slot = __atomic_fetch_add(&(c)->log->length, 1, __ATOMIC_RELAXED);              \
        volatile struct event *event = &(c)->log->events[slot];                              \
        event->flow = (c)->id, event->detail = (its_detail), event->value = (its_value);     \
        event->kind = (what);                                                                \
    } while (0)

// A function that is entered again with the same frame was jumped to. GCC's clones of a function
// differ in frame size, so there it is the caller's stack pointer. Clang makes no clones, and its
// builtin would force a frame pointer on every function.
#if !defined(__clang__)
#define FRAME ((word)__builtin_dwarf_cfa())
#elif defined(__x86_64__)
#define FRAME ({ word sp; __asm__ volatile("mov %%rsp, %0" : "=r"(sp)); sp; })
#else
#define FRAME ({ word sp; __asm__ volatile("mov %0, sp" : "=r"(sp)); sp; })
#endif

#define NOINLINE __attribute__((noinline))
#define ENTER(number) LOG(c, EVENT_ENTER, number, FRAME)
#define MIX(salt) (x = (x ^ x >> 29) * 0x9e3779b97f4a7c15 + (salt))
#define PICK(choices) ((x >> 33) % (choices))
#define FROM_TABLE plan.functions[PICK(plan.function_count)]
#define HAS_FUEL (c->fuel-- > 0)

#define CALL(function)                          \
    do {                                        \
        if (begin_call(c))                      \
            x = end_call(c, function(c, x));    \
    } while (0)

#define CALL_WITH_SETJMP(function)                          \
    do {                                                    \
        sigjmp_buf buffer;                                  \
        struct escape outer = shelter(c, JUMP, &buffer);    \
        if (sigsetjmp(buffer, 0) == 0)                      \
            CALL(function);                                 \
        else                                                \
            x = land(c);                                    \
        c->escape = outer;                                  \
    } while (0)

#define CALL_WITH_CLEANUP(function, afterwards)                                     \
    do {                                                                            \
        struct cleanup guard __attribute__((cleanup(clean_up))) = {c, afterwards};  \
        CALL(function);                                                             \
    } while (0)

#ifdef __cplusplus
#define CALL_WITH_CATCH(function)                       \
    do {                                                \
        struct escape outer = shelter(c, THROW, 0);     \
        try {                                           \
            CALL(function);                             \
        } catch (word) {                                \
            x = land(c);                                \
        }                                               \
        c->escape = outer;                              \
    } while (0)
#define THROW_IF_CAUGHT if (c->escape.kind == THROW) throw x
#else
#define THROW_IF_CAUGHT
#endif

#define MAYBE_ESCAPE                                    \
    do {                                                \
        if (c->escape.kind != STAY && PICK(3) == 0) {   \
            c->carried = x;                             \
            THROW_IF_CAUGHT;                            \
            escape(c);                                  \
        }                                               \
    } while (0)
