// One section holds every thunk, so that the linker keeps them all for the sake of `_start`.
.section .text.flat_thunks, "ax", @progbits
.globl _start
_start:

.macro THUNK name, hook
// A function that is only jumped to by timed ones calls this form. It returns at once unless a timed
// call has jumped from a frame like this one. None of these instructions changes the flags.
.p2align 4
\name\()_filtered:
    push rcx
    push rax
    mov rcx, [rdi]
    movzx eax, si
    movzx ecx, byte ptr [rcx + rax + {jump_filter}]
    pop rax
    jrcxz 1f
    jmp 2f
1:  pop rcx
    ret

.p2align 4
\name:
    push rcx
2:  push rax
    // `lahf` and `seto` save the arithmetic flags at an eighth of the cost of `pushf`.
    lahf
    seto al
    push rax
    push rdx
    push r8
    push r9
    push r10
    push r11
    mov rcx, r14
    call \hook
    pop r11
    pop r10
    pop r9
    pop r8
    pop rdx
    pop rax
    add al, 0x7f
    sahf
    pop rax
    pop rcx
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

// Spins until the tick in `rdi`. The tool knows the thread by `r8` and `r9`, finds its request in
// `rsi`, and answers by clearing `r8`.
.globl flat_spin
.hidden flat_spin
flat_spin:
    lea r9, [rip + 1f]
    movabs r8, {waiting_mark}
1:  pause
    rdtsc
    shl rdx, 32
    or rdx, rax
    test r8, r8
    jz 2f
    cmp rdx, rdi
    jb 1b
    // One instruction takes the answer and withdraws the request.
2:  xor eax, eax
    xchg rax, r8
    test rax, rax
    sete al
    movzx eax, al
    ret
