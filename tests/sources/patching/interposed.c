// A tail call through the loader, a library that it leads to, and one that takes that library's place.
#if defined(LIBRARY)
int helper(int value) { return value * 77777 + 1; }

#elif defined(INTERPOSER)
int helper(int value) { return value; }

#else
#include <stdlib.h>
#include <unistd.h>

int helper(int);
__attribute__((noipa)) int relay(int value) { return helper(value * 99 + 1); }

// With an argument, it runs itself again with that library preloaded.
int main(int count, char **words) {
    if (count > 1) setenv("LD_PRELOAD", words[1], 1), execl(words[0], words[0], NULL);
    for (int call = 0; call < 100; call++) relay(call);
}
#endif
