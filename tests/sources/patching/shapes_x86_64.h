#define SYNTAX ".intel_syntax noprefix\n"
#define USUAL_SYNTAX ".p2align 4\n.att_syntax\n"
#define NOP5 ".byte 0x0f, 0x1f, 0x44, 0, 0\n"

// A loop starts so many bytes into each of these.
FUNCTION(shape_loop_at_1, "push rdi; 1: dec edi; jnz 1b; pop rax; ret")
FUNCTION(shape_loop_at_2, "xor eax, eax; 1: add eax, 3; dec edi; jnz 1b; ret")
FUNCTION(shape_loop_at_3, "xor rax, rax; 1: add eax, 5; dec edi; jnz 1b; ret")
FUNCTION(shape_loop_at_4, "xor eax, eax; xor ecx, ecx; 1: add eax, 7; dec edi; jnz 1b; ret")
FUNCTION(shape_early_return, "test edi, edi; jne 1f; ret; 1: lea eax, [rdi + 1]; ret")
FUNCTION(calls_early_return, "push rdi; and edi, 1; xor eax, eax; call shape_early_return; pop rdi; ret")

// Other code enters each of these three bytes in.
FUNCTION(shape_with_sibling, "mov rax, rdi; .Lfrom_sibling: add rax, 1000; ret")
FUNCTION(sibling, "lea rax, [rdi + rdi]; jmp .Lfrom_sibling")
FUNCTION(shape_with_cold_part, "xor rax, rax; .Lfrom_cold: add eax, 9; dec edi; jg shape_with_cold_part.cold; ret")
asm(".type shape_with_cold_part.cold, %function\nshape_with_cold_part.cold: jmp .Lfrom_cold" END(shape_with_cold_part.cold));
FUNCTION(shape_in_table, "mov rax, rdi; .Lfrom_table: add rax, 2000; ret")
FUNCTION(through_table, "lea rdx, [rip + .Ltable]; movsxd rcx, dword ptr [rdx]; add rcx, rdx; mov rax, rdi; jmp rcx\n"
                        ".pushsection .rodata\n.p2align 2\n.Ltable: .long .Lfrom_table - .Ltable, 0\n.popsection")

// What follows its return looks like padding.
long shape_before_data(long);
asm(SYNTAX BEGIN(shape_before_data) "lea rax, [rip + 2f]; and edi, 7; movzx eax, byte ptr [rax + rdi]; jmp 1f; 1: ret"
    END(shape_before_data) "2: .byte 0x90, 0x90, 0xcc, 0x90, 0xcc, 0xcc, 0x90, 0x90\n" USUAL_SYNTAX);

// Its last return has no room, and lies after padding that another function's jump may take.
FUNCTION(shape_after_padding, "lea rax, [rdi + 5000]; test dil, 1; jnz 1f; jmp 2f; 2: ret\n.nops 7\n1: ret; ud2")

// Half of its calls leave by the jump, and the callee needs the flags.
FUNCTION(shape_conditional_tail, "mov rax, rdi; shr edi, 1; jc needs_carry; add rax, 3000; ret")
FUNCTION(needs_carry, "adc rax, 4000; ret")

// The jump may be a tail call for all that the tool knows, so it has a hook.
FUNCTION(shape_red_zone,
         "mov rcx, -16; 1: mov [rsp + 8 * rcx], rdi; inc rcx; jnz 1b; mov rdx, [rip + .Lresume]; jmp rdx\n"
         ".Lresumed: xor eax, eax; mov rcx, -16; 1: add rax, [rsp + 8 * rcx]; inc rcx; jnz 1b; ret\n"
         ".pushsection .data\n.p2align 3\n.Lresume: .quad .Lresumed\n.popsection")
FUNCTION(shape_relative, "cmp dword ptr [rip + .Lseven], 7; sete al; movzx eax, al; add eax, [rip + .Lseven]; ret\n"
                         ".pushsection .data\n.Lseven: .long 7\n.popsection")
FUNCTION(shape_landing, "endbr64; sub rsp, 8; call sibling; add rsp, 8; inc rax; ret")

static long (*const SHAPES[])(long) = {
    shape_loop_at_1, shape_loop_at_2, shape_loop_at_3, shape_loop_at_4, calls_early_return,
    shape_with_sibling, sibling, shape_with_cold_part, shape_in_table, through_table,
    shape_before_data, shape_after_padding, shape_conditional_tail, shape_red_zone, shape_relative, shape_landing,
};

// These change nothing at all.
FUNCTION(shape_plain, NOP5 NOP5 "ret")
FUNCTION(follower, NOP5 NOP5 "ret")
FUNCTION(shape_relay, NOP5 "jmp follower")
FUNCTION(shape_branch, NOP5 "jo follower\n" NOP5 "ret")
FUNCTION(shape_pointer, NOP5 "jmp [rip + .Lpointer]\n.pushsection .data\n.p2align 3\n.Lpointer: .quad shape_plain\n.popsection")

static long (*const TRANSPARENT[])(long) = {shape_plain, shape_relay, shape_branch, shape_pointer};

struct state {
    _Alignas(16) uint8_t vectors_and_x87[512];
    uint64_t general[15], flags;
};

static void fill_state(struct state *state, uint64_t seed) {
    const uint64_t ARITHMETIC_FLAGS = 0x8d5, FIXED_FLAGS = 0x202;
    asm volatile("fldpi; fld1; fxsave64 %0; fstp %%st; fstp %%st" : "=m"(state->vectors_and_x87));
    for (int index = 160; index < 416; index++) state->vectors_and_x87[index] = seed + index;
    for (int index = 0; index < 15; index++) state->general[index] = (seed + index + 1) * 0x9e3779b97f4a7c15;
    state->flags = (state->general[0] >> 40 & ARITHMETIC_FLAGS) | FIXED_FLAGS;
}

// Loads the state, makes the call, and stores the state again.
void call_with_state(struct state *, long (*)(long));
asm(SYNTAX BEGIN(call_with_state)
    ".irp kept, rbx, rbp, r12, r13, r14, r15, rdi, rsi\n push \\kept\n.endr\n"
    "fxrstor64 [rdi]; push qword ptr [rdi + 632]; popfq\n"
    ".set .Lplace, 512\n.irp each, rax, rbx, rcx, rdx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15, rdi\n"
    "mov \\each, [rdi + .Lplace]\n.set .Lplace, .Lplace + 8\n.endr\n"
    "call [rsp]\n"
    "xchg rdi, [rsp + 8]; pushfq; pop qword ptr [rdi + 632]; fxsave64 [rdi]; fninit\n"
    ".set .Lplace, 512\n.irp each, rax, rbx, rcx, rdx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
    "mov [rdi + .Lplace], \\each\n.set .Lplace, .Lplace + 8\n.endr\n"
    "pop rsi; pop qword ptr [rdi + .Lplace]\n"
    ".irp kept, r15, r14, r13, r12, rbp, rbx\n pop \\kept\n.endr\nret" END(call_with_state) USUAL_SYNTAX);
