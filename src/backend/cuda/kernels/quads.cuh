// Four neighbouring values, the unit in which every kernel reads and writes.
#pragma once

#include <cuda_fp16.h>

constexpr unsigned WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

__device__ inline float4 operator+(float4 a, float4 b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__device__ inline float4 operator-(float4 a, float4 b) {
    return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w};
}

__device__ inline float4 operator*(float4 a, float4 b) {
    return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}

__device__ inline float4 splat(float value) { return {value, value, value, value}; }

// `sum + a·b`, as one chain of fused multiply-adds.
__device__ inline float add_dot(float sum, float4 a, float4 b) {
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

__device__ inline float4 load(const float* from) { return *reinterpret_cast<const float4*>(from); }

__device__ inline void store(float* to, float4 values) { *reinterpret_cast<float4*>(to) = values; }

// Halves move as integers: a struct of `__half2` would be copied in two pieces.
__device__ inline float4 load(const __half* from) {
    const uint2 bits = *reinterpret_cast<const uint2*>(from);
    const float2 low = __half22float2(reinterpret_cast<const __half2&>(bits.x));
    const float2 high = __half22float2(reinterpret_cast<const __half2&>(bits.y));
    return {low.x, low.y, high.x, high.y};
}

__device__ inline void store(__half* to, float4 values) {
    const __half2 low = __floats2half2_rn(values.x, values.y), high = __floats2half2_rn(values.z, values.w);
    *reinterpret_cast<uint2*>(to) =
        make_uint2(reinterpret_cast<const unsigned&>(low), reinterpret_cast<const unsigned&>(high));
}

// `values` plus the quad at `column` of `bias`, if there is a bias.
__device__ inline float4 biased(float4 values, const float* bias, unsigned column) {
    return bias ? values + load(bias + column) : values;
}

// The sum over each aligned group of `LANES` lanes, in all of them. The whole warp must call it.
template <unsigned LANES>
__device__ inline float lanes_sum(float value) {
#pragma unroll
    for (unsigned step = LANES / 2; step > 0; step /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, step);
    return value;
}

// As `lanes_sum`, for the maximum.
template <unsigned LANES>
__device__ inline float lanes_max(float value) {
#pragma unroll
    for (unsigned step = LANES / 2; step > 0; step /= 2) {
        value = fmaxf(value, __shfl_xor_sync(WHOLE_WARP, value, step));
    }
    return value;
}
