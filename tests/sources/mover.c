/* Replaces its own code with a copy, as a program does that wants huge pages. It then calls `moved`
   once its input ends. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

/* The function has a large page to itself. */
#define PAGE 65536
__attribute__((noipa, aligned(PAGE))) int moved(int value) { return value + 1; }
__attribute__((noipa, aligned(PAGE))) int next_page(int value) { return value + 2; }

int main(void) {
    static char saved[PAGE];
    char *code = (char *)moved;
    memcpy(saved, code, PAGE);
    mmap(code, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(code, saved, PAGE);
    mprotect(code, PAGE, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(code, code + PAGE);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    printf("result=%d\n", moved(next_page(1)));
}
