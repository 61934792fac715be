/* Notes that cannot fire, written by hand, beside a sound pair. */
#define NOTE(name, address, base, semaphore, operands)                             \
    __asm__ volatile("1: nop\n2: xor %%eax, %%eax\n"                               \
                     ".pushsection .note.stapsdt,\"\",\"note\"\n.balign 4\n"       \
                     ".4byte 8, 4f-3f, 3\n.asciz \"stapsdt\"\n"                    \
                     "3: .8byte " address ", " base ", " semaphore "\n"            \
                     ".asciz \"faulty\", \"" name "\", \"" operands "\"\n"         \
                     "4: .balign 4\n.popsection" ::: "eax")

__asm__(".pushsection .stapsdt.base,\"aR\",\"progbits\"\nbase: .space 1\n.popsection");
__attribute__((used, section(".probes"), aligned(4096))) char counters[4] = {0};
__attribute__((used)) unsigned short zeroed;

int main(void) {
    NOTE("begin", "1b", "0", "0", "");
    NOTE("begin", "3", "0", "0", "");
    NOTE("shifted", "1b-4096", "base-4096", "counters-4096", "");
    NOTE("junk", "3", "0", "0", "");
    NOTE("code", "2b", "0", "0", "");
    NOTE("odd", "1b", "0", "counters+1", "");
    NOTE("bss", "1b", "0", "zeroed", "");
    NOTE("\\033[31mred", "1b", "0", "0", "8@what?");
    return 0;
}
