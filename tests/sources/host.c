/* Calls `outer` of a shared library, which it opens at once or, with a second argument, late. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **words) {
    void *library = count > 2 ? NULL : dlopen(words[1], RTLD_NOW);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    if (!library) library = dlopen(words[1], RTLD_NOW);
    unsigned (*outer)(unsigned) = dlsym(library, "outer");
    printf("heard=%u\n", outer(100));
    return dlclose(library);
}
