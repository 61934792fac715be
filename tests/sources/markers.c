/* Markers made by sys/sdt.h: some as the compiler spells them, some with chosen operands. */
#define _SDT_HAS_SEMAPHORES 1
#include <stdio.h>
#include <sys/sdt.h>

#define SEMAPHORE(name) volatile unsigned short c_##name##_semaphore __attribute__((section(".probes")))
SEMAPHORE(begin);
SEMAPHORE(end);
SEMAPHORE(operands);
SEMAPHORE(unreadable);

int table[4] = {10, 11, -12, 13};

static void chosen_operands(void) {
    /* The first element is 96 bytes below the base, and the index picks the third. */
    long frame[16] = {1, 2, 0x1ff};
    __asm__ volatile(
        "pushq $77\n"
        STAP_PROBE_ASM(c, operands, 4@table+4(%%rip) -4@8+table(%%rip) -4@$-1 8@(%%rsp) 1@-96(%%rbx,%%rcx,8) 8f@%%rdx 1@%%ah 8@%%fs:x@tpoff -2@%%si)
        "add $8, %%rsp\n"
        :
        : "a"(0x4200), "b"(frame + 12), "c"(2L), "d"(0x4004000000000000), "S"(0x1fffe)
        : "memory");
    STAP_PROBE(c, end);
}

int main(void) {
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    /* One name at two sites, with different operands. */
    for (volatile int round = 0; round < 50; round++) {
        if (c_begin_semaphore) STAP_PROBE1(c, begin, -5);
        STAP_PROBE(c, end);
        if (c_begin_semaphore) STAP_PROBE1(c, begin, table[1]);
        STAP_PROBE(c, end);
    }
    chosen_operands();
    return 0;
}
