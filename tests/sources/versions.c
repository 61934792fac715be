/* A library with two versions of one function and an IFUNC; without -DLIBRARY, their caller. */
#ifdef LIBRARY
__attribute__((symver("step@V1"))) int old_step(int value) { return value + 1; }
__attribute__((symver("step@@V2"))) int new_step(int value) { return value + 2; }
static int fast_copy(int value) { return value; }
static void *pick(void) { return fast_copy; }
int copy(int) __attribute__((ifunc("pick")));
#else
int step(int), copy(int), step_v1(int);
__asm__(".symver step_v1, step@V1");
int main(void) { return step(step(step(step_v1(copy(0))))) != 7; }
#endif
