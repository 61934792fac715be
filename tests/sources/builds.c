/* With -DLATER, other code is where `price` was. */
#include <stdio.h>

#ifdef LATER
__attribute__((noipa)) long tax(long x) { return ((x * 0x123456789abcdef + 0x1122334455667788) ^ x >> 7) + 0x0102030405060708; }
#else
#define tax(x) 0L
#endif
__attribute__((noipa)) long price(long x) { return x + 1; }

int main(void) { printf("%ld\n", price(1) + tax(1)); }
