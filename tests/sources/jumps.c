/* Jumps through a register that only look like a switch, or whose tables are in unusual forms. */
#include <stdio.h>
#include <string.h>

#define PROBED __attribute__((noipa))

PROBED int jump_to_label(long label, int value) {
    static const int offsets[] = {&&a - &&a, &&b - &&a, &&c - &&a, &&d - &&a};
    goto *(&&a + offsets[label]);
a:  value *= 77;
b:  value ^= 0x55;
c:  value = ~value;
d:  return value;
}

PROBED int jump_to_case(long label, int value) {
    switch (label) {
    case 0: value *= 77; /* Falls through. */
    case 1: value ^= 0x55; /* Falls through. */
    case 2: value += 9; /* Falls through. */
    case 3: value <<= 2; /* Falls through. */
    case 4: value = ~value; /* Falls through. */
    case 5: return value;
    default: __builtin_unreachable();
    }
}

/* At a fixed address, one of its cases is its own first instruction. */
long a, b, c;
PROBED long jump_to_start(const unsigned char *program) {
    for (;;) switch (*program++) {
        case 0: return a;
        case 1: a++; break;
        case 2: b++; break;
        case 3: c++; break;
        case 4: a += b; break;
        case 5: continue;
        case 6: b += c; break;
        default: __builtin_unreachable();
    }
}

PROBED long callee(long value) { return value * 77 + 3; }
PROBED long jump_to_sum(long value, char *base, int *offset) { return ((long (*)(long))(base + *offset))(value); }

int main(void) {
    long sum = 0;
    int offset = 16;
    for (int call = 0; call < 60; call++) {
        sum += jump_to_label(call % 4, call) + jump_to_case(call % 6, call);
        sum += jump_to_start((const unsigned char *)"\1\5\2\5\3\4\6");
        sum += jump_to_sum(call, (char *)callee - 16, &offset);
    }
    printf("%ld\n", sum);
}
