// A script needs more stack than a goroutine is sure to have. So it runs on the system stack of the
// goroutine's thread, which is idle, as the runtime's own calls of C do. Go cannot preempt it there.
.section .text.flat_thunks

.macro WITH_ROOM name, hook
.p2align 4
\name:
    test byte ptr [rdi + {flags}], {has_goroutine}
    jz \hook
    test rcx, rcx
    jz \hook
    // A signal's handler starts with the goroutine that it has interrupted, on a large stack of its own.
    cmp rsp, [rcx]
    jb \hook
    cmp rsp, [rcx + 8]
    jae \hook
    // Only a goroutine of the program has no guard for C.
    cmp qword ptr [rcx + {guard_for_c}], -1
    je 1f
    mov rax, rsp
    sub rax, {room}
    cmp rax, [rcx]
    jae \hook
    jmp {lose}
1:  mov rax, [rcx + {machine}]
    mov rax, [rax]
    mov rax, [rax + {saved_stack_pointer}]
    and rax, -16
    mov [rax - 16], rsp
    lea rsp, [rax - 16]
    call \hook
    mov rsp, [rsp]
    ret
.endm
