// Calls whose arguments the tests know.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif
#define USE(value) ({ __asm__ volatile("" : : "g"(value) : "memory"); })

enum state { FAILED = -1, IDLE, BUSY = 7 };

struct command {
    int arity;
    const char *name;
};

typedef struct {
    long id;
    struct command *command;
    unsigned small : 3;
    int negative : 5;
    enum state state;
    char label[8];
    short counts[3];
    union {
        double share;
        long bits;
    };
    struct {
        size_t length;
        const char *bytes;
    } path;
} client;

KEEP void serve(client *c) { USE(c); }

// The last two are on the stack, on either machine.
KEEP void widths(int8_t tiny, uint16_t half, int whole, bool flag, enum state state, const char *text, long a, long b,
                 int ninth, const char *tenth) {
    USE(tiny), USE(half), USE(whole), USE(flag), USE(state), USE(text), USE(a), USE(b), USE(ninth), USE(tenth);
}

// It changes its parameter at once.
KEEP int countdown(int left) {
    while (left > 0) USE(left--);
    return left;
}

// These changes take no instruction, so the debug information has the new values from the start.
KEEP void change(const char *line, long dropped, long copied, long original) {
    line += 4, dropped = 0, copied = original;
    USE(line), USE(dropped), USE(copied);
}

struct header {
    char tag[4], next[8];
    int __id, id;
    unsigned char small;
};

KEEP void inspect(struct header *header) { USE(header); }

KEEP void scale(double factor, int times) {
    volatile double result = factor * times;
    (void)result;
}

KEEP struct command *look_up(client *c) { return c->command; }

// An optimiser drops the first parameter.
__attribute__((noinline)) static int put(int table, int key) {
    USE(table * key);
    return key;
}

int main(int count, char **words) {
    USE(words);
    struct command get = {2, "get"}, set = {-3, "set"};
    client clients[] = {
        {1, &get, 5, -9, BUSY, "first", {1, -2, 3}, {0.5}, {2, "/a/b"}},
        {2, &set, 0, 15, FAILED, "second", {4, 5, 6}, {-2}, {4, "/a/b"}},
        {0, NULL, 7, 0, 3, "", {0}, {0}, {0, NULL}},
    };
    for (int index = 0; index < 3; index++) serve(&clients[index]);
    clients[2].command = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    serve(&clients[2]);
    widths(-5, 65535, -70000, true, FAILED, "text", 0, 0, -9, "tenth");
    USE(countdown(3));
    scale(1.5, 4);
    change("GET /index", 9, 1, 2);
    inspect(&(struct header){"ABCD", "next", 111, 222, 200});
    USE(look_up(&clients[1]));
    for (int index = 0; index < 3; index++) USE(put(3, count + 6));
    puts("done");
}
