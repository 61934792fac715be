/* Needs no C library, so that any cross compiler can build it. */
#include <sys/sdt.h>

void fire(long *pointer, int small) { STAP_PROBE4(bare, fire, pointer, small, 7, pointer[1]); }
