// What patient.c does to itself before it is ready. A condition is `NAME` or `NAME=VALUE`.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

// These come from the kernel's headers, which musl's compiler does not have.
struct instruction {
    uint16_t code;
    uint8_t if_true, if_false;
    uint32_t constant;
};
enum { LOAD = 0x20, JUMP_IF_EQUAL = 0x15, RETURN = 0x06 };
enum { STRICT_MODE = 1, FILTER_MODE = 2 };
#define KILL 0x80000000
#define TRAP 0x00030000
#define FAIL (0x00050000 | EPERM)
#define ALLOW 0x7fff0000
#define SET_MDWE 65

static void forbid(long number, uint32_t action) {
    struct instruction filter[] = {
        {LOAD, 0, 0, 0}, {JUMP_IF_EQUAL, 0, 1, number}, {RETURN, 0, 0, action}, {RETURN, 0, 0, ALLOW},
    };
    struct {
        unsigned short length;
        struct instruction *filter;
    } program = {COUNT(filter), filter};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, FILTER_MODE, &program));
}

static void *be_strict(void *is_strict) {
    prctl(PR_SET_SECCOMP, STRICT_MODE);
    *(atomic_int *)is_strict = 1;
    for (;;) asked(syscall(SYS_read, resumption[0], &(char){0}, 1));
    return NULL;
}

static void limit(int resource, rlim_t value) { CHECK(!setrlimit(resource, &(struct rlimit){value, value})); }

static long mapped_bytes(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%ld", &pages) == 1);
    fclose(file);
    return pages * 4096;
}

// Takes every mapping that the kernel allows, but for this many.
static void leave_mappings(long spare) {
    const long MOST = 1 << 21;
    char *pages = mmap(NULL, 2 * MOST * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    long taken = 0;
    while (taken < MOST && !munmap(pages + (2 * taken + 1) * 4096, 4096)) taken++;
    for (long index = 0; index < spare; index++) munmap(pages + 2 * index * 4096, 4096);
}

// Takes every free page within 3 GiB of the code, but for a gap of this many bytes.
static void crowd(long gap) {
    const int FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | 0x100000;
    uintptr_t middle = (uintptr_t)asked & ~4095UL, end = middle + (3UL << 30);
    for (uintptr_t place = middle - (3UL << 30); place < end;) {
        uintptr_t length = 1 << 30;
        while (length >= 4096 && mmap((void *)place, length, PROT_NONE, FLAGS, -1, 0) == MAP_FAILED) length /= 2;
        place += length < 4096 ? 4096 : length;
    }
    if (gap) munmap((void *)(middle - (64 << 20)), gap);
}

static void set_up_condition(char *name) {
    char *value = strchr(name, '=') ? strchr(name, '=') + 1 : "";
#define IS(condition) (!strncmp(name, condition, strlen(condition)))
    if (IS("seccomp_kills")) {
        forbid(SYS_memfd_create, KILL);
    } else if (IS("seccomp_traps")) {
        forbid(SYS_mremap, TRAP);
    } else if (IS("seccomp_fails")) {
        forbid(SYS_madvise, FAIL);
    } else if (IS("seccomp_allows")) {
        forbid(SYS_mount, KILL);
    } else if (IS("seccomp_strict")) {
        static atomic_int is_strict;
        pthread_create(&(pthread_t){0}, NULL, be_strict, &is_strict);
        while (!is_strict) usleep(1000);
    } else if (IS("no_writable_code")) {
        // Linux has this from 6.3 on.
        CHECK(!prctl(SET_MDWE, 1, 0, 0, 0) || errno == EINVAL);
    } else if (IS("chroot")) {
        CHECK(!chroot(value) && !chdir("/"));
    } else if (IS("no_descriptors")) {
        limit(RLIMIT_NOFILE, 3);
    } else if (IS("spare_kibibytes")) {
        limit(RLIMIT_AS, mapped_bytes() + (atol(value) << 10));
    } else if (IS("spare_mappings")) {
        leave_mappings(atol(value));
    } else if (IS("threads")) {
        for (int count = atoi(value); count > 0; count--) CHECK(!pthread_create(&(pthread_t){0}, NULL, repeat, (void *)ACTIVITIES));
    } else if (IS("crowded")) {
        crowd(atol(value));
    } else {
        complain(name);
    }
}
