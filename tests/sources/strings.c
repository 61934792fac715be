/* Strings that are hard to read: empty ones, a bad pointer, a long one, and two that are not UTF-8. */
#include <string.h>

volatile int sink;
__attribute__((noipa)) void greet(const char *name) { sink++; }

int main(void) {
    static char cleared[4096], endless[3000];
    memset(endless, 'a', sizeof endless - 2);
    endless[sizeof endless - 2] = 'z';
    const char *names[] = {cleared, "", (char *)0xdeadbeef, endless, "caf\xe8", "caf\xe9"};
    for (int index = 0; index < 6; index++) greet(names[index]);
}
