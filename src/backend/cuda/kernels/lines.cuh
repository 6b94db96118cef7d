// The kernels that work on each line by itself. Block `x` takes line `x`, and each thread one quad
// of it; blocks are whole warps, so the last threads may have none.
#pragma once

#include "quads.cuh"

// The residual stream. cuBLAS adds each product straight into it, and leaves that layer's bias
// owed until the next kernel that reads the stream.
struct Stream {
    float* values;
    const float* owed;
    unsigned width;
};

struct Norm {
    const float* weight;
    const float* bias;
    float eps;
};

__device__ inline unsigned own_column() { return 4 * (blockIdx.y * blockDim.x + threadIdx.x); }

// This thread's quad of a line of `matrix`.
template <typename T>
__device__ inline T* own_quad(T* matrix, size_t line, unsigned stride) {
    return matrix + line * stride + own_column();
}

// This thread's quad of a line of the stream, with what is owed; zeros past the line's end.
__device__ inline float4 read_stream(Stream x, size_t line) {
    if (own_column() >= x.width) return splat(0);
    return biased(load(own_quad(x.values, line, x.width)), x.owed, own_column());
}

// The sum over the block, in every thread. `partial` has a place for each warp, and serves one call.
__device__ inline float block_sum(float value, float* partial) {
    value = lanes_sum<WARP>(value);
    if (threadIdx.x % WARP == 0) partial[threadIdx.x / WARP] = value;
    __syncthreads();
    float sum = 0;
    for (unsigned warp = 0; warp < blockDim.x / WARP; warp++) sum += partial[warp];
    return sum;
}

// Layer norm of the line that the block holds. Threads past its end pass zeros.
static __device__ float4 normalise(float4 x, Norm norm, unsigned width) {
    __shared__ float sums[WARP], squares[WARP];
    const bool inside = own_column() < width;
    const float4 weight = inside ? load(norm.weight + own_column()) : splat(0);
    // The variance is taken of centred values: the stream's outliers would swamp `E[x²] - E[x]²`.
    const float mean = block_sum(x.x + x.y + x.z + x.w, sums) / width;
    x = inside ? x - splat(mean) : splat(0);
    const float variance = block_sum(add_dot(0, x, x), squares) / width;
    x = x * splat(1 / sqrtf(variance + norm.eps)) * weight;
    return inside ? biased(x, norm.bias, own_column()) : x;
}

// A table of embeddings, and which of its lines each token takes.
struct Lookup {
    const __half* table;
    const unsigned* indices;
};

__device__ inline float4 look_up(Lookup lookup, unsigned width) {
    if (own_column() >= width) return splat(0);
    return load(own_quad(lookup.table, lookup.indices[blockIdx.x], width));
}

struct EmbeddingArgs {
    Stream x;
    Norm norm;
    Lookup lookup;
};

// `x = norm(table[index])`.
extern "C" __global__ void embed_norm(EmbeddingArgs args) {
    const unsigned width = args.x.width;
    const float4 x = normalise(look_up(args.lookup, width), args.norm, width);
    if (own_column() < width) store(own_quad(args.x.values, blockIdx.x, width), x);
}

// `x = norm(x) + table[index]`.
extern "C" __global__ void norm_embed(EmbeddingArgs args) {
    const unsigned width = args.x.width;
    const float4 x = normalise(read_stream(args.x, blockIdx.x), args.norm, width) + look_up(args.lookup, width);
    if (own_column() < width) store(own_quad(args.x.values, blockIdx.x, width), x);
}

struct ResidualArgs {
    Stream x;
    Norm norm;
    __half* out;
};

// Completes the residual sum in `x`, and writes its norm (or itself) as the next product's operand.
extern "C" __global__ void residual_norm(ResidualArgs args) {
    const unsigned width = args.x.width;
    const float4 x = read_stream(args.x, blockIdx.x);
    const float4 operand = args.norm.weight ? normalise(x, args.norm, width) : x;
    if (own_column() >= width) return;
    if (args.x.owed) store(own_quad(args.x.values, blockIdx.x, width), x);
    store(own_quad(args.out, blockIdx.x, width), operand);
}

struct ActivationArgs {
    __half* values;
    const float* bias;
    // Columns of the result, which replaces the first ones of each line.
    unsigned width;
    unsigned stride;
};

__device__ inline float4 read_activation(ActivationArgs args, unsigned offset) {
    return biased(load(own_quad(args.values, blockIdx.x, args.stride) + offset), args.bias, own_column() + offset);
}

__device__ inline float4 exact_gelu(float4 x) {
    const float4 z = x * splat(0.70710678f);
    return x * splat(0.5f) * (splat(1) + float4{erff(z.x), erff(z.y), erff(z.z), erff(z.w)});
}

// `gelu(first half) * second half`. In the three activations, grid `y` steps along the line.
extern "C" __global__ void geglu(ActivationArgs args) {
    if (own_column() >= args.width) return;
    const float4 result = exact_gelu(read_activation(args, 0)) * read_activation(args, args.width);
    store(own_quad(args.values, blockIdx.x, args.stride), result);
}

extern "C" __global__ void gelu(ActivationArgs args) {
    if (own_column() >= args.width) return;
    store(own_quad(args.values, blockIdx.x, args.stride), exact_gelu(read_activation(args, 0)));
}

extern "C" __global__ void relu(ActivationArgs args) {
    if (own_column() >= args.width) return;
    const float4 x = read_activation(args, 0);
    // Not `fmaxf`, which would turn a NaN into a plausible zero.
    const float4 result = {x.x < 0 ? 0 : x.x, x.y < 0 ? 0 : x.y, x.z < 0 ? 0 : x.z, x.w < 0 ? 0 : x.w};
    store(own_quad(args.values, blockIdx.x, args.stride), result);
}

struct GatherArgs {
    Stream x;
    const unsigned* picks;
    float* out;
};

// `out = x[picks]`.
extern "C" __global__ void gather(GatherArgs args) {
    if (own_column() >= args.x.width) return;
    store(own_quad(args.out, blockIdx.x, args.x.width), read_stream(args.x, args.picks[blockIdx.x]));
}

struct ReadoutArgs {
    Stream x;
    const __half* hidden;
    float* out;
    unsigned hidden_stride;
};

// Puts each line of `x` and of `hidden` side by side, so that one copy brings the real picks home.
extern "C" __global__ void read_out(ReadoutArgs args) {
    const unsigned width = args.x.width;
    if (own_column() >= width) return;
    float* out = own_quad(args.out, blockIdx.x, 2 * width);
    store(out, read_stream(args.x, blockIdx.x));
    store(out + width, load(own_quad(args.hidden, blockIdx.x, args.hidden_stride)));
}
