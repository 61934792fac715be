// A target that checks itself while it is being patched.
//
// Each argument is a condition, which is set up first, or an activity. The main thread does the first
// activity, and each of the others has a thread. The main thread also answers each line of its input:
//
//   call N        calls `asked` N times
//   load PATH     loads a plugin, and prints the address of its function
//   plugin N      calls that function N times, and prints its result
//   unload
//   forget        has the kernel drop the page of `asked`, and read it again
//   resume        wakes the activities that wait for this
//
// Once its input ends, it prints how many things went wrong, and exits with 0 if none did.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) ((condition) ? (void)0 : complain(#condition))

static atomic_int errors;
static int resumption[2];

static void complain(const char *what) {
    if (errors++ < 5) fprintf(stderr, "patient: not so: %s (errno %d)\n", what, errno);
}

struct step {
    const char *name;
    void (*run)(void);
};

KEEP uint64_t asked(uint64_t value) { return value * 0x9e3779b97f4a7c15 ^ value >> 7; }

static void *repeat(void *activity) {
    for (;;) ((const struct step *)activity)->run();
    return NULL;
}

#include "activities.h"
#include "conditions.h"

static const struct step *find(const struct step *steps, size_t count, const char *name) {
    for (size_t index = 0; index < count; index++)
        if (!strcmp(steps[index].name, name)) return &steps[index];
    return NULL;
}

static void answer(char *line) {
    static void *plugin;
    static long (*plugged)(long);
    char *argument = strchr(line, ' ') ? strchr(line, ' ') + 1 : "";
    long result = 0;
    if (!strncmp(line, "call", 4)) {
        for (uint64_t call = 0; call < (uint64_t)atol(argument); call++)
            CHECK(asked(call) == (call * 0x9e3779b97f4a7c15 ^ call >> 7));
    } else if (!strncmp(line, "resume", 6)) {
        close(resumption[1]);
    } else if (!strncmp(line, "forget", 6)) {
        madvise((void *)((uintptr_t)asked & ~4095UL), 4096, MADV_DONTNEED);
#ifndef STATIC
    } else if (!strncmp(line, "load", 4)) {
        plugin = dlopen(argument, RTLD_NOW);
        result = (long)(plugged = dlsym(plugin, "plugged"));
    } else if (!strncmp(line, "plugin", 6)) {
        for (long call = 0; call < atol(argument); call++) result = plugged(1);
    } else if (!strncmp(line, "unload", 6)) {
        dlclose(plugin);
#endif
    }
    printf("%ld\n", result);
    fflush(stdout);
}

// Returns 0 once the input has ended.
static int serve(int timeout) {
    static char line[4096];
    static size_t length;
    while (poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, timeout) == 1) {
        if (read(0, line + length, 1) != 1) return 0;
        if (line[length++] != '\n') continue;
        line[length - 1] = 0;
        length = 0;
        answer(line);
    }
    return 1;
}

int main(int count, char **words) {
    const struct step *own = NULL;
    prepare_activities();
    for (int index = 1; index < count; index++) {
        const struct step *activity = find(ACTIVITIES, COUNT(ACTIVITIES), words[index]);
        if (activity && own) {
            pthread_t thread;
            CHECK(!pthread_create(&thread, NULL, repeat, (void *)activity));
        } else if (activity) {
            own = activity;
        } else {
            set_up_condition(words[index]);
        }
    }
    puts("ready");
    fflush(stdout);
    int is_idle = !own || own->run == idle;
    while (serve(is_idle ? -1 : 0))
        if (!is_idle) own->run();
    check_activities();
    printf("errors=%d\n", errors);
    fflush(stdout);
    _exit(errors != 0);
}
