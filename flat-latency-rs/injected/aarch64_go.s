// See x86_64_go.s.
.section .text.flat_thunks

.macro WITH_ROOM name, hook
.p2align 4
\name:
    ldrb w4, [x0, #{flags}]
    tst w4, #{has_goroutine}
    b.eq 2f
    cbz x3, 2f
    ldp x5, x6, [x3]
    cmp sp, x5
    b.lo 2f
    cmp sp, x6
    b.hs 2f
    ldr x4, [x3, #{guard_for_c}]
    cmn x4, #1
    b.eq 1f
    sub x4, sp, #{room}
    cmp x4, x5
    b.hs 2f
    b {lose}
1:  ldr x4, [x3, #{machine}]
    ldr x4, [x4]
    ldr x4, [x4, #{saved_stack_pointer}]
    and x4, x4, #-16
    mov x5, sp
    // A frame's saved pointer lies just below its stack pointer.
    stp x5, x30, [x4, #-32]!
    mov sp, x4
    bl \hook
    ldp x5, x30, [sp]
    mov sp, x5
    ret
2:  b \hook
.endm
