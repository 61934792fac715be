// One section holds every thunk, so that the linker keeps them all for the sake of `_start`.
.section .text.flat_thunks, "ax", @progbits
.globl _start
_start:

// The stub has saved x0, x1, x2 and x30.
.macro THUNK name, hook
// A function that is only jumped to by timed ones calls this form. It returns at once unless a timed
// call has jumped from a frame like this one.
.p2align 4
\name\()_filtered:
    stp x3, x4, [sp, #-144]!
    ldr x3, [x0]
    add x3, x3, #{jump_filter}
    and x4, x1, #0xffff
    ldrb w3, [x3, x4]
    cbnz w3, 1f
    ldp x3, x4, [sp], #144
    ret

\name:
    stp x3, x4, [sp, #-144]!
1:  stp x5, x6, [sp, #16]
    stp x7, x8, [sp, #32]
    stp x9, x10, [sp, #48]
    stp x11, x12, [sp, #64]
    stp x13, x14, [sp, #80]
    stp x15, x16, [sp, #96]
    stp x17, x18, [sp, #112]
    mrs x4, nzcv
    stp x4, x30, [sp, #128]
    mov x3, x28
    bl \hook
    ldp x4, x30, [sp, #128]
    msr nzcv, x4
    ldp x17, x18, [sp, #112]
    ldp x15, x16, [sp, #96]
    ldp x13, x14, [sp, #80]
    ldp x11, x12, [sp, #64]
    ldp x9, x10, [sp, #48]
    ldp x7, x8, [sp, #32]
    ldp x5, x6, [sp, #16]
    ldp x3, x4, [sp], #144
    ret
.endm

THUNK flat_enter, {enter}
THUNK flat_exit, {exit}
THUNK flat_jump, {jump}
THUNK flat_jump_to, {jump_to}
THUNK flat_jump_through, {jump_through}
THUNK flat_join, {join}
THUNK flat_returned, {returned}
THUNK flat_wait, {wait}

// Spins until the tick in x0. The tool knows the thread by x3 and x4, finds its request in x1, and
// answers by clearing x3. It does so only before the label 2, where the answer is taken.
.globl flat_spin
.hidden flat_spin
flat_spin:
    adr x4, 2f + 4 - {waiting_loop_bytes}
    movz x3, #({waiting_mark} & 0xffff)
    movk x3, #(({waiting_mark} >> 16) & 0xffff), lsl #16
    movk x3, #(({waiting_mark} >> 32) & 0xffff), lsl #32
    movk x3, #(({waiting_mark} >> 48) & 0xffff), lsl #48
1:  isb
    mrs x2, cntvct_el0
    cbz x3, 2f
    cmp x2, x0
    b.lo 1b
2:  cmp x3, #0
    mov x3, #0
    cset x0, eq
    ret
