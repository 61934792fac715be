/* For each line of its input: opens a library, calls it and closes it, as often as the line says.
   Each time it then puts a buffer where the library was, and checks that nobody writes to it. With
   `0` it only leaves the library open until the next line. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define BUFFER (1 << 20)

static int is_reused_memory_clean(void *place) {
    char *buffer = mmap(place, BUFFER, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    usleep(300);
    int is_clean = 1;
    for (long *word = (long *)buffer; word < (long *)(buffer + BUFFER); word++) is_clean &= !*word;
    munmap(buffer, BUFFER);
    return is_clean;
}

int main(int count, char **words) {
    char line[32];
    void *held = NULL;
    for (puts("ready"); fflush(stdout), fgets(line, sizeof line, stdin); puts("done")) {
        if (held) dlclose(held);
        held = atoi(line) ? NULL : dlopen(words[1], RTLD_NOW);
        for (int round = atoi(line); round > 0; round--) {
            void *library = dlopen(words[1], RTLD_NOW);
            unsigned (*outer)(unsigned) = dlsym(library, "outer");
            Dl_info found;
            dladdr(outer, &found);
            outer(1);
            dlclose(library);
            if (!is_reused_memory_clean(found.dli_fbase)) return 1;
        }
    }
}
