// The source of layad's CUDA kernels, compiled for the host.

#include "threads.h"
// After the shim, which it relies on.
#include "../../src/backend/cuda/kernels/all.cu"

template <typename Args>
static CUfunc_st function(const char* name, void (*kernel)(Args)) {
    const auto bind = [=](unsigned x, unsigned y, unsigned count, void* argument) {
        return [=, args = *static_cast<Args*>(argument)] { threads::run_grid({x, y}, {count}, [&] { kernel(args); }); };
    };
    return {name, sizeof(Args), bind};
}

#define KERNEL(name) function(#name, name)

std::vector<CUfunc_st>& kernels() {
    static std::vector<CUfunc_st> all = {KERNEL(embed_norm), KERNEL(norm_embed), KERNEL(residual_norm),
                                         KERNEL(geglu),      KERNEL(gelu),       KERNEL(relu),
                                         KERNEL(gather),     KERNEL(read_out),   KERNEL(attention)};
    return all;
}
