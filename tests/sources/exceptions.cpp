// Exceptions, overloads and templates.
#include <cstdio>
#include <stdexcept>
#include <string>

#define PROBED __attribute__((noipa))

namespace shop {
PROBED int thrower(int round) {
    if (round % 4 == 1) throw std::runtime_error("expected");
    return round;
}

PROBED int catcher(int round) {
    try {
        return thrower(round) + 1;
    } catch (const std::runtime_error &) {
        return -1;
    }
}

PROBED int price(int amount) { return amount + 1; }
PROBED int price(const char *name, double) { return name[0]; }

template <typename T> struct Box {
    T value;
    PROBED T get() const { return value; }
};
} // namespace shop

int main() {
    long sum = 0;
    for (int round = 0; round < 20; round++) sum += shop::catcher(round);
    sum += shop::price(1) + shop::price(2) + shop::price("tea", 0.5);
    sum += shop::Box<int>{1}.get() + shop::Box<long>{2}.get() + shop::Box<long>{3}.get();
    std::printf("sum=%ld\n", sum);
}
