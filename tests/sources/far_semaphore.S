/* A marker whose semaphore lies 8 KiB after RELRO in the file: on another small page, but on the
   same large one. */
    .text
    .globl _start
_start:
    nop
    .section .data.rel.ro, "aw"
    .quad 0
    .data
    .zero 8192
    .section .probes, "aw"
    .balign 2
semaphore:
    .zero 2
    .section .stapsdt.base, "a"
base:
    .zero 1
    .section .note.stapsdt, "", %note
    .balign 4
    .long 8, 2f - 1f, 3
    .asciz "stapsdt"
1:  .quad _start, base, semaphore
    .asciz "far", "point", ""
2:  .balign 4
