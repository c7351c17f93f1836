// Clang's control-flow integrity checks a pointer by its distance from the start of a table of jumps or of vtables.
// With -fwhole-program-vtables, it also keeps what sides() returns in the bytes before each vtable.
#include <cstdio>

#define API __attribute__((noinline))
struct Shape { virtual int sides() const; };
int Shape::sides() const { return 0; }
#define SHAPE(n) \
    struct Shape##n : Shape { int sides() const override; }; \
    int Shape##n::sides() const { return n; } \
    API Shape *make##n() { return new Shape##n; }
SHAPE(1) SHAPE(2) SHAPE(3) SHAPE(4) SHAPE(5) SHAPE(6)

Shape *(*volatile makers[])() = {make1, make2, make3, make4, make5, make6};

int main()
{
    int total = 0;
    for (auto &maker : makers)
        total += maker()->sides();
    std::printf("%d\n", total);
}
