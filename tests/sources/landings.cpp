// In each of 10 rounds, `thrower` and `jumper` each make 2 getppid calls and never return. After
// each comes 1 more, from further down the stack than they were.
#include <csetjmp>
#include <unistd.h>

static std::jmp_buf back;

extern "C" __attribute__((noipa)) int thrower(int depth) {
    getppid();
    if (depth == 1) throw depth;
    return depth > 1 ? thrower(depth - 1) + getpid() : 0;
}

extern "C" __attribute__((noipa)) int jumper(int depth) {
    getppid();
    if (depth == 1) std::longjmp(back, 1);
    return depth > 1 ? jumper(depth - 1) + getpid() : 0;
}

__attribute__((noipa)) static int deeper() {
    volatile char ballast[8192];
    ballast[0] = getppid();
    return ballast[0];
}

int main() {
    for (volatile int round = 0; round < 10; round = round + 1) {
        try {
            thrower(2);
        } catch (int) {
        }
        deeper();
        if (!setjmp(back)) jumper(2);
        deeper();
    }
}
