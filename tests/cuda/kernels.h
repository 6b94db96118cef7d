// What driver.cpp needs of the kernels.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

struct CUfunc_st {
    std::string name;
    size_t argument_bytes;
    // Copies the argument, as a launch does, and returns the work of `x` by `y` blocks of `threads`.
    std::function<std::function<void()>(unsigned x, unsigned y, unsigned threads, void* argument)> bind;
};

std::vector<CUfunc_st>& kernels();

[[noreturn]] inline void misuse(const char* what) {
    fprintf(stderr, "host CUDA: %s\n", what);
    abort();
}
