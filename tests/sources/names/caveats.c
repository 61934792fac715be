// Functions that an optimiser inlines, splits or folds.
#include <stdio.h>
#include <unistd.h>

volatile int sink, one = 1;

static inline __attribute__((always_inline)) void reprice(int item) { sink += item; }

int score(int item) { return sink += 3 * item; }

#define DRAIN(left)                                                                                                    \
    if (__builtin_expect(left <= 0, 1)) return 0;                                                                      \
    for (int step = 0; step < left; step++) {                                                                          \
        if (sink == -5) printf("%s a %d %d\n", __func__, step, left);                                                  \
        if (sink == -7) printf("%s b %d %d\n", __func__, step, left);                                                  \
        if (sink == -9) printf("%s c %d %d\n", __func__, step, left);                                                  \
    }                                                                                                                  \
    usleep(1);                                                                                                         \
    if (sink == -1) printf("%s d %d\n", __func__, left);                                                               \
    return sink;

int drain(int left) { DRAIN(left) }
static int flush(int left) { DRAIN(left) }

__attribute__((noinline)) int save_order(int micros) { return usleep(micros) + 1; }
int save_audit(int micros) __attribute__((alias("save_order")));
int __save_order(int micros) __attribute__((alias("save_order")));

__attribute__((noinline)) int order(int item) {
    reprice(item);
    return score(item) + drain(one) + flush(one);
}

__attribute__((noinline)) int refund(int item) { return drain(one + item) + flush(one + item) + 2; }

int (*volatile through_pointers[])(int) = {score, drain};

int main(void) {
    for (int item = 0; item < 5; item++) order(item), refund(item), save_order(1), save_audit(1);
    through_pointers[0](1), through_pointers[1](1);
}
