// One search in 500 first sorts the whole catalog.
#include <algorithm>
#include <random>
#include <vector>

namespace shop {
struct Catalog {
    std::vector<unsigned> prices = std::vector<unsigned>(100000);
    std::minstd_rand random;

    __attribute__((noinline)) void reorder() {
        for (auto &price : prices) price = random();
        std::sort(prices.begin(), prices.end()); // the line of reorder
    }

    __attribute__((noinline)) long find(int number) {
        if (number % 500 == 0) reorder();
        return std::count(prices.begin(), prices.begin() + 20000, number);
    }
};
} // namespace shop

int main() {
    shop::Catalog catalog;
    long found = 0;
    for (int number = 1; number <= 20000; number++) found += catalog.find(number);
    return found < 0;
}
