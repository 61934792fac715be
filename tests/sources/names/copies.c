// Calls two IFUNCs once its input ends: the C library's, and its own.
#include <stdio.h>
#include <string.h>

char buffer[9000];
volatile int is_narrow;

__attribute__((noipa)) static int pick_plain(int value) { return value + 1; }
__attribute__((noipa)) static int pick_wide(int value) { return value + 2; }
static int (*resolve(void))(int) { return is_narrow ? pick_plain : pick_wide; }
int pick(int value) __attribute__((ifunc("resolve")));

int main(void) {
    memmove(buffer + 1, buffer, 100);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    for (int round = 0; round < 20; round++) memmove(buffer + 1, buffer, 7777), pick(round);
}
