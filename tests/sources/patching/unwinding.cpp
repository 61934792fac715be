// Exceptions, one of them from a fault, and the cancellation of threads pass through timed functions.
// It works once its input ends.
#include <csignal>
#include <cstdio>
#include <initializer_list>
#include <pthread.h>
#include <unistd.h>

#define KEEP extern "C" __attribute__((noipa))

static int destroyed;
struct Guard {
    ~Guard() { destroyed++; }
};

KEEP int leave(int how) {
    if (how == 1) throw how;
    if (how == 2) pthread_cancel(pthread_self()), pthread_testcancel();
    return how;
}

// In each of these, the way out comes as early as it can.
KEEP int through_call(int how) { return leave(how) * 1000 + 1; }
KEEP int through_jump(int how) { return leave(how); }
KEEP int through_cleanup(int how) {
    Guard guard;
    return leave(how) + 1;
}
KEEP int through_fault(int *address) { return *address * 1000 + 1; }

static int (*const WAYS[])(int) = {through_call, through_jump, through_cleanup};

int main() {
    struct sigaction action = {};
    action.sa_handler = [](int) { throw 0; };
    action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}

    int caught = 0, cancelled = 0;
    for (auto way : WAYS) {
        for (int round = 0; round < 10; round++) {
            pthread_t thread;
            void *result;
            pthread_create(&thread, nullptr, [](void *way) { return (void *)(long)((int (*)(int))way)(2); }, (void *)way);
            pthread_join(thread, &result);
            cancelled += result == PTHREAD_CANCELED;
            for (int how : {1, 0}) try { way(how); } catch (int) { caught++; }
        }
    }
    for (int round = 0; round < 10; round++)
        for (int *address : {(int *)nullptr, &round}) try { through_fault(address); } catch (int) { caught++; }
    printf("caught=%d cancelled=%d destroyed=%d\n", caught, cancelled, destroyed);
}
