// Functions in the shapes that have broken other tools. Once its input ends, it calls each 100 times,
// and prints what they return and whether they have changed any register.
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define BEGIN(name) ".p2align 4\n.globl " #name "\n.type " #name ", %function\n" #name ":\n"
#define END(name) "\n.size " #name ", . - " #name "\n"
#define FUNCTION(name, code) long name(long); asm(".text\n" SYNTAX BEGIN(name) code END(name) USUAL_SYNTAX);

#ifdef __x86_64__
#include "shapes_x86_64.h"
#else
#include "shapes_aarch64.h"
#endif

// The number of vector registers that hold its arguments is passed in a register too.
__attribute__((noipa)) double shape_variadic(int count, ...) {
    va_list values;
    double sum = 0;
    va_start(values, count);
    while (count--) sum += va_arg(values, double);
    va_end(values);
    return sum;
}

int main(void) {
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    for (size_t shape = 0; shape < sizeof SHAPES / sizeof *SHAPES; shape++) {
        long sum = 0;
        for (long call = 1; call <= 100; call++) sum = sum * 31 + SHAPES[shape](call);
        printf("%ld\n", sum);
    }
    int changed = 0;
    for (size_t shape = 0; shape < sizeof TRANSPARENT / sizeof *TRANSPARENT; shape++) {
        for (int call = 0; call < 100; call++) {
            static struct state before, after;
            fill_state(&before, call);
            after = before;
            call_with_state(&after, TRANSPARENT[shape]);
            changed += memcmp(&before, &after, sizeof before) != 0;
        }
    }
    double sum = 0;
    for (int call = 0; call < 100; call++) sum += shape_variadic(3, 0.5, 1.0 * call, 2.0);
    printf("%f changed=%d\n", sum, changed);
    return changed;
}
