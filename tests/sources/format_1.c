/* Version 1 of the marker format, written by hand as docs/marker-format.md specifies it.
 * Binaries in this format are deployed: this file must keep working as it is. */
#define SITE(name, version, role, operands, types, names)                               \
    __asm__ volatile("1: nop\n.pushsection .note.stapsdt,\"\",\"note\"\n.balign 4\n"    \
                     ".4byte 8, 3f-2f, 3\n.asciz \"stapsdt\"\n2: .8byte 1b, 0, 0\n"     \
                     ".asciz \"old\", \"" name "\", \"" operands "\"\n3: .balign 4\n"   \
                     ".popsection\n.pushsection .flat.sites,\"aR\"\n.balign 4\n"        \
                     "4: .4byte 5f-4b\n.byte " #version ", " #role ", 1, 0\n"           \
                     ".4byte 1b-.\n.asciz \"" types "\"\n"                              \
                     ".asciz \"_ZN3old4work6__flat17h0123456789abcdefE\", \"" names "\"\n" \
                     "5: .balign 8\n.popsection" ::"D"(&call), "S"("key"), "d"(3L))

int main(void) {
    for (volatile int call = 0; call < 3; call++) {
        SITE("work__entry", 1, 1, "8@%%rsi 8@%%rdx", "sn", "label");
        if (call) SITE("work__return", 1, 2, "", "", "");
        else SITE("work__unwind", 1, 3, "", "", "");
        SITE("from_the_future", 9, 1, "", "", "");
    }
    return 0;
}
