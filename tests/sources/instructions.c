/* Functions that start with an instruction that the kernel refuses to probe, or would run wrongly. */
#include <stdio.h>

#define FUNCTION(name, body) \
    long name(void *, const void *, long, long); \
    __asm__(".text\n.globl " #name "\n.type " #name ", %function\n" #name ": " body "\n.size " #name ", .-" #name)

#ifdef __x86_64__
FUNCTION(odd_flags, "pushfq; mov %rdx, %rax; popfq; ret");
FUNCTION(odd_repeat, "rep movsb; mov %rdx, %rax; ret");
FUNCTION(odd_exchange, "xchg %r8, %rax; mov %rdx, %rax; ret");
FUNCTION(odd_nop, ".byte 0x66, 0x90; mov %rdx, %rax; ret");
FUNCTION(odd_long_nop, ".byte 0x0f, 0x1f, 0x44, 0, 0; mov %rdx, %rax; ret");
FUNCTION(odd_counter, "rdtsc; mov %rcx, %rax; ret");
#else
FUNCTION(odd_flags, "mrs x4, nzcv; mov x0, x2; ret");
FUNCTION(odd_repeat, "1: ldxr w4, [x0]; add w4, w4, #1; stxr w5, w4, [x0]; cbnz w5, 1b; mov x0, x2; ret");
FUNCTION(odd_exchange, "ldr x4, 1f; add x0, x2, x4; ret; 1: .quad 5");
FUNCTION(odd_nop, "yield; mov x0, x2; ret");
FUNCTION(odd_long_nop, "ldrsw x4, 1f; add x0, x2, x4; ret; 1: .long 5");
FUNCTION(odd_counter, "mrs x4, cntvct_el0; mov x0, x3; ret");
#endif

int main(void) {
    long (*functions[])(void *, const void *, long, long) = {odd_flags, odd_repeat, odd_exchange, odd_nop, odd_long_nop, odd_counter};
    long buffer[8] = {0}, sum = 0;
    for (int round = 0; round < 60; round++) sum += functions[round % 6](buffer, "eight by", round, 8);
    printf("sum=%ld first=%ld\n", sum, buffer[0]);
}
