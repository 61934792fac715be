#define SYNTAX ""
#define USUAL_SYNTAX ""

// The first instruction of each of these depends on its own address.
FUNCTION(shape_page, "adrp x1, .Lseven; ldr x1, [x1, :lo12:.Lseven]; add x0, x0, x1; ret\n"
                     ".pushsection .data\n.p2align 3\n.Lseven: .quad 7\n.popsection")
FUNCTION(shape_relative, "adr x1, .Lnine; ldr x1, [x1]; add x0, x0, x1; ret")
asm(".p2align 3\n.Lnine: .quad 9");
FUNCTION(shape_literal, "ldr x1, .Lnine; add x0, x0, x1; ret")
FUNCTION(shape_early_return, "tbnz x0, #0, 1f; ret; 1: add x0, x0, #1000; ret")

// Half of their calls leave by the jump, and the callee needs the flags.
FUNCTION(shape_conditional_tail, "cmp x0, #51; b.hs needs_carry; add x0, x0, #3000; ret")
FUNCTION(shape_zero_tail, "cmp x0, #20; and x1, x0, #1; cbz x1, needs_carry; ret")
FUNCTION(needs_carry, "adc x0, x0, x0; ret")
FUNCTION(shape_with_sibling, "add x0, x0, #1; .Lfrom_sibling: add x0, x0, #1000; ret")
FUNCTION(sibling, "add x0, x0, x0; b .Lfrom_sibling")
// The hints are `paciasp` and `autiasp`.
FUNCTION(shape_landing, "hint #25; stp x29, x30, [sp, #-16]!; bl sibling; ldp x29, x30, [sp], #16; hint #29; ret")

static long (*const SHAPES[])(long) = {
    shape_page, shape_relative, shape_literal, shape_early_return, shape_conditional_tail,
    shape_zero_tail, shape_with_sibling, sibling, shape_landing,
};

// These change nothing at all.
FUNCTION(shape_plain, "nop; ret")
FUNCTION(follower, "nop; ret")
FUNCTION(shape_relay, "nop; b follower")
FUNCTION(shape_branch, "nop; b.vs follower; ret")
FUNCTION(shape_pointer, "nop; br x2")

static long (*const TRANSPARENT[])(long) = {shape_plain, shape_relay, shape_branch, shape_pointer};

struct state {
    _Alignas(16) uint8_t vectors[512];
    uint64_t general[30], flags, unused;
};

static void fill_state(struct state *state, uint64_t seed) {
    for (int index = 0; index < 512; index++) state->vectors[index] = seed + index;
    for (int index = 0; index < 30; index++) state->general[index] = (seed + index + 1) * 0x9e3779b97f4a7c15;
    state->general[2] = (uint64_t)shape_plain;
    state->flags = seed % 16 << 28;
}

#define GENERAL "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29"
#define VECTORS "0," GENERAL ",30,31"
#define KEEP(operation) \
    ".irp n, 19,20,21,22,23,24,25,26,27,28,29,30\n" operation " x\\n, [sp, #8 * \\n]\n.endr\n" \
    ".irp n, 8,9,10,11,12,13,14,15\n" operation " d\\n, [sp, #8 * \\n]\n.endr\n"
#define STATE(operation) \
    ".irp n, " VECTORS "\n" operation " q\\n, [x0, #16 * \\n]\n.endr\n" \
    ".irp n, " GENERAL "\n" operation " x\\n, [x0, #512 + 8 * \\n]\n.endr\n"

// Loads the state, makes the call, and stores the state again.
void call_with_state(struct state *, long (*)(long));
asm(BEGIN(call_with_state) "sub sp, sp, #256; str x0, [sp]\n" KEEP("str")
    "mov x30, x1; ldr x1, [x0, #752]; msr nzcv, x1\n" STATE("ldr") "ldr x0, [x0, #512]\n"
    "blr x30\n"
    "mov x30, x0; ldr x0, [sp]; str x30, [x0, #512]\n" STATE("str") "mrs x1, nzcv; str x1, [x0, #752]\n"
    KEEP("ldr") "add sp, sp, #256; ret" END(call_with_state));
