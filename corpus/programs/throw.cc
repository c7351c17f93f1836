// Built three times: -DINNER and -DOUTER make two libraries, and neither makes the program that uses them.
// It covers exceptions across libraries, versioned symbols, interposition, copy relocations and dlopen.
#include <cstdio>
#include <dlfcn.h>
#include <map>
#include <stdexcept>
#include <string>

struct Failure : std::runtime_error {
    using runtime_error::runtime_error;
};
extern "C" int shared_table[4], interposed(), raise_failure(int), pass_through(int);

#if defined INNER
int shared_table[4] = {1, 2, 3, 4};
int interposed() { return 1; }
extern "C" int old_answer() { return 41; }
extern "C" int new_answer() { return 42; }
__asm__(".symver old_answer, answer@OLD\n.symver new_answer, answer@@NEW");
int raise_failure(int code)
{
    shared_table[2] += interposed();
    if (code)
        throw Failure("code " + std::to_string(code));
    return shared_table[2];
}
#elif defined OUTER
int pass_through(int code)
{
    std::map<int, std::string> names{{code, "a string that is long enough to be freed while unwinding"}};
    return raise_failure(code) + names.size();
}
#else
int interposed() { return 100; }
int main()
{
    for (int code = 0; code < 3; code++) {
        try {
            std::printf("%d\n", pass_through(code));
        } catch (const Failure &failure) {
            std::printf("%s, %d\n", failure.what(), shared_table[2]);
        }
    }
    void *library = dlopen("libinner.so", RTLD_LAZY);
    for (const char *version : {"OLD", "NEW"})
        std::printf("%d\n", reinterpret_cast<int (*)()>(dlvsym(library, "answer", version))());
}
#endif
