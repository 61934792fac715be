// Calls whose arguments the tests know.
#include <string>
#include <string_view>

#define KEEP __attribute__((noinline))
#define USE(value) ({ __asm__ volatile("" : : "g"(value) : "memory"); })

namespace shop {

enum class Kind : unsigned char { Book, Toy = 200 };

struct Named {
    virtual ~Named() = default;
    std::string name;
};

struct Item : Named {
    Kind kind = Kind::Toy;
    KEEP void sell(int count) const { USE(this), USE(count); }
};

KEEP void search(const std::string &query, std::string_view shelf, const Item &item, std::string copy) {
    USE(&query), USE(shelf.data()), USE(shelf.size()), USE(&item), USE(&copy);
}

// Its result takes the first register, so its parameter is not `arg0`.
KEEP std::string describe(long id) { return std::to_string(id); }

} // namespace shop

int main(int count, char **) {
    shop::Item item;
    item.name = "a name that is too long to be kept inside";
    item.sell(count + 2);
    shop::search("short", std::string_view("top shelf", count + 2), item, "copy");
    USE(shop::describe(count + 40).size());
}
