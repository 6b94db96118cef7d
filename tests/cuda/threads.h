// Runs a CUDA kernel's source on the host, each of a block's threads as a coroutine.
//
// The schedule is as unkind as a card may be. A thread runs alone until it must wait, a warp goes on
// to the next block-wide barrier before another warp starts, the order flips from block to block,
// and shared memory starts as NaN. So a missing barrier or an unwritten value spoils the result.
#pragma once

#include <cuda_fp16.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "kernels.h"

#undef __shared__
#define __shared__ static __attribute__((section("shared_memory")))
#undef __launch_bounds__
#define __launch_bounds__(threads)
extern "C" char __start_shared_memory[], __stop_shared_memory[];

using std::max;
using std::min;

static uint3 threadIdx, blockIdx;
static dim3 blockDim, gridDim;

namespace threads {

constexpr unsigned LANES = 32, MOST = 1024, STACK_BYTES = 64 << 10;

enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };

struct Thread {
    jmp_buf resume;
    char* stack;
    State state;
    unsigned shuffles;
    // Alternated, so that a lane that is one shuffle ahead overwrites nothing unread.
    float offered[2];
};

static Thread all[MOST];
static jmp_buf scheduler;
static const std::function<void()>* kernel;

// Switches use `_setjmp`, since `swapcontext` makes a system call each time.
static void wait(State state) {
    all[threadIdx.x].state = state;
    if (!_setjmp(all[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

static void live() {
    for (;;) {
        (*kernel)();
        wait(DONE);
    }
}

static void resume(unsigned index) {
    threadIdx = {index, 0, 0};
    if (_setjmp(scheduler)) return;
    Thread& thread = all[threadIdx.x];
    if (thread.stack) _longjmp(thread.resume, 1);
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = {thread.stack = new char[STACK_BYTES], 0, STACK_BYTES};
    makecontext(&start, live, 0);
    setcontext(&start);
}

// Runs a warp until it ends or reaches a block-wide barrier, and says which.
static State run_warp(unsigned first, bool backwards) {
    for (;;) {
        for (unsigned lane = 0; lane < LANES; lane++) resume(first + (backwards ? LANES - 1 - lane : lane));
        const State state = all[first].state;
        for (unsigned lane = 1; lane < LANES; lane++) {
            if (all[first + lane].state != state) misuse("the lanes of a warp wait for different things");
        }
        if (state != AT_WARP_BARRIER) return state;
    }
}

static void run_block(bool backwards) {
    memset(__start_shared_memory, 0xff, __stop_shared_memory - __start_shared_memory);
    const unsigned warps = blockDim.x / LANES;
    for (unsigned index = 0; index < blockDim.x; index++) all[index].shuffles = 0;
    for (unsigned done = 0; done == 0;) {
        for (unsigned warp = 0; warp < warps; warp++) {
            done += run_warp(LANES * (backwards ? warps - 1 - warp : warp), backwards) == DONE;
        }
        if (done != 0 && done != warps) misuse("a warp left while others wait at a barrier");
    }
}

static void run_grid(dim3 grid, dim3 block, const std::function<void()>& body) {
    gridDim = grid, blockDim = block, kernel = &body;
    for (unsigned y = 0; y < grid.y; y++) {
        for (unsigned x = 0; x < grid.x; x++) {
            blockIdx = {x, y, 0};
            run_block((x + y) % 2);
        }
    }
}

}  // namespace threads

static void __syncthreads() { threads::wait(threads::AT_BLOCK_BARRIER); }

static void __syncwarp() { threads::wait(threads::AT_WARP_BARRIER); }

static float __shfl_xor_sync(unsigned mask, float value, unsigned lanes) {
    if (mask != 0xffffffffu || lanes >= threads::LANES) misuse("only shuffles of a whole warp are modelled");
    threads::Thread& thread = threads::all[threadIdx.x];
    const unsigned turn = thread.shuffles++ % 2;
    thread.offered[turn] = value;
    __syncwarp();
    return threads::all[threadIdx.x ^ lanes].offered[turn];
}
