// Packed, tiled attention for heads of 64, with the projection's bias and the rotary embedding
// applied as Q and K are read. Softmax is computed a tile of keys at a time, so no score leaves the
// chip, and a sliding layer visits only the keys within reach of its window.
//
// Block `x` is a head, and `y` strides over the tiles. Its threads form 8 groups of 16. A group owns
// 4 queries: each of its threads scores them against 4 keys, then mixes 4 of their 64 outputs.
#pragma once

#include "quads.cuh"

constexpr unsigned HEAD = 64;
constexpr unsigned TILE_QUERIES = 32;
constexpr unsigned TILE_KEYS = 64;
constexpr unsigned ATTENTION_THREADS = 128;
constexpr unsigned GROUP = 16;
// One spare quad a line puts neighbouring lines in different shared-memory banks.
constexpr unsigned PITCH = HEAD + 4;
// 1/√64, times log2(e) so that softmax can use `exp2f`.
constexpr float SCORE_SCALE = 1.44269504f / 8;

// Up to `TILE_QUERIES` queries of one row.
struct Tile {
    // The lines of the result: tokens, or else entries of `picks`.
    unsigned first, count;
    // The row's tokens.
    unsigned row_start, row_end;
    // How much further than the window, in tokens, a visible key can lie.
    unsigned slack;
};

struct AttentionArgs {
    // `[tokens, 3 * width]`: Q, then K, then V.
    const __half* qkv;
    const float* bias;
    // `[positions, 64]`: cosines, then sines. Without it, every query sees its whole row.
    const float* rotary;
    const unsigned* positions;
    const unsigned* options;
    // The token of each query, if that is not the query's own index.
    const unsigned* picks;
    // Their number, then the tiles: a graph fixes the grid, but not how many tiles a batch has.
    const unsigned* tiles;
    __half* out;
    unsigned width;
    unsigned window;
};

// Eight threads copy the head that starts at column `head` of `token` to `line`, rotated and scaled.
__device__ inline void stage(const AttentionArgs& args, unsigned token, unsigned head, float scale, float* line) {
    const unsigned low = threadIdx.x % 8 * 4, high = low + HEAD / 2;
    const __half* from = args.qkv + size_t(token) * 3 * args.width + head;
    const float4 u = biased(load(from + low), args.bias, head + low) * splat(scale);
    const float4 w = biased(load(from + high), args.bias, head + high) * splat(scale);
    float4 cosine = splat(1), sine = splat(0);
    if (args.rotary) {
        const float* angles = args.rotary + size_t(args.positions[token]) * HEAD;
        cosine = load(angles + low), sine = load(angles + high);
    }
    store(line + low, u * cosine - w * sine);
    store(line + high, w * cosine + u * sine);
}

// What decides which tokens of a row see each other.
struct Place {
    unsigned position, option;
};

__device__ inline Place place(const AttentionArgs& args, unsigned token) {
    return args.rotary ? Place{args.positions[token], args.options[token]} : Place{0, 0};
}

__device__ inline bool sees(Place query, Place key, unsigned window) {
    const unsigned distance = max(query.position, key.position) - min(query.position, key.position);
    return distance <= window && (query.option == 0 || key.option == 0 || query.option == key.option);
}

// The token of a tile's query. A short tile repeats its last one, so every read is of a real token.
__device__ inline unsigned query_token(const AttentionArgs& args, Tile tile, unsigned query) {
    const unsigned line = tile.first + min(query, tile.count - 1);
    return args.picks ? args.picks[line] : line;
}

extern "C" __global__ void __launch_bounds__(ATTENTION_THREADS) attention(AttentionArgs args) {
    __shared__ __align__(16) float q[TILE_QUERIES][PITCH];
    __shared__ __align__(16) float k[TILE_KEYS][PITCH];
    __shared__ __align__(16) __half v[TILE_KEYS][HEAD];
    __shared__ __align__(16) float weights[TILE_QUERIES][TILE_KEYS + 4];

    constexpr unsigned STAGED = ATTENTION_THREADS / 8;
    const unsigned head = blockIdx.x * HEAD, value_head = 2 * args.width + head;
    const unsigned lane = threadIdx.x % GROUP, own = threadIdx.x / GROUP * 4;

    for (unsigned index = blockIdx.y; index < args.tiles[0]; index += gridDim.y) {
        const Tile tile = reinterpret_cast<const Tile*>(args.tiles + 1)[index];
        unsigned start = tile.row_start, end = tile.row_end;
        if (args.rotary) {
            const unsigned reach = args.window + tile.slack;
            start = tile.first - min(reach, tile.first - start);
            end = min(end, tile.first + tile.count + reach);
        }

#pragma unroll
        for (unsigned step = 0; step < TILE_QUERIES; step += STAGED) {
            const unsigned query = step + threadIdx.x / 8;
            stage(args, query_token(args, tile, query), head, SCORE_SCALE, q[query]);
        }
        Place places[4];
        float top[4], total[4];
        float4 mixed[4];
#pragma unroll
        for (unsigned i = 0; i < 4; i++) {
            places[i] = place(args, query_token(args, tile, own + i));
            // Finite, so that a tile of keys that are all hidden gives zeros and not `inf - inf`.
            top[i] = -1e30f, total[i] = 0, mixed[i] = splat(0);
        }

        for (unsigned first_key = start; first_key < end; first_key += TILE_KEYS) {
#pragma unroll
            for (unsigned step = 0; step < TILE_KEYS; step += STAGED) {
                const unsigned key = step + threadIdx.x / 8, column = threadIdx.x % 8 * 8;
                const unsigned token = min(first_key + key, end - 1);
                stage(args, token, args.width + head, 1, k[key]);
                const __half* values = args.qkv + size_t(token) * 3 * args.width + value_head;
                *reinterpret_cast<uint4*>(&v[key][column]) = *reinterpret_cast<const uint4*>(values + column);
            }
            __syncthreads();

            float scores[4][4] = {};
#pragma unroll 4
            for (unsigned column = 0; column < HEAD; column += 4) {
                float4 queries[4];
#pragma unroll
                for (unsigned i = 0; i < 4; i++) queries[i] = load(&q[own + i][column]);
#pragma unroll
                for (unsigned j = 0; j < 4; j++) {
                    const float4 key = load(&k[lane + GROUP * j][column]);
#pragma unroll
                    for (unsigned i = 0; i < 4; i++) scores[i][j] = add_dot(scores[i][j], queries[i], key);
                }
            }
#pragma unroll
            for (unsigned j = 0; j < 4; j++) {
                const unsigned token = first_key + lane + GROUP * j;
                const Place key = place(args, min(token, end - 1));
#pragma unroll
                for (unsigned i = 0; i < 4; i++) {
                    if (token >= end || !sees(places[i], key, args.window)) scores[i][j] = -INFINITY;
                }
            }

#pragma unroll
            for (unsigned i = 0; i < 4; i++) {
                const float best = fmaxf(fmaxf(scores[i][0], scores[i][1]), fmaxf(scores[i][2], scores[i][3]));
                const float new_top = fmaxf(top[i], lanes_max<GROUP>(best));
                const float shrink = exp2f(top[i] - new_top);
                top[i] = new_top, total[i] *= shrink, mixed[i] = mixed[i] * splat(shrink);
#pragma unroll
                for (unsigned j = 0; j < 4; j++) {
                    const float weight = exp2f(scores[i][j] - new_top);
                    weights[own + i][lane + GROUP * j] = weight;
                    total[i] += weight;
                }
            }
            // A group reads only the weights that it wrote, and lies within one warp.
            __syncwarp();

            const unsigned keys = min(TILE_KEYS, end - first_key);
#pragma unroll 2
            for (unsigned key = 0; key < keys; key += 4) {
                float4 values[4];
#pragma unroll
                for (unsigned j = 0; j < 4; j++) values[j] = load(&v[key + j][4 * lane]);
#pragma unroll
                for (unsigned i = 0; i < 4; i++) {
                    const float4 weight = load(&weights[own + i][key]);
                    mixed[i] = mixed[i] + splat(weight.x) * values[0] + splat(weight.y) * values[1] +
                               splat(weight.z) * values[2] + splat(weight.w) * values[3];
                }
            }
            __syncthreads();
        }

#pragma unroll
        for (unsigned i = 0; i < 4; i++) {
            // The weights sum to one, so V's bias can be added once, here.
            const float4 mean = mixed[i] * splat(1 / lanes_sum<GROUP>(total[i]));
            if (own + i >= tile.count) continue;
            __half* out = args.out + size_t(tile.first + own + i) * args.width + head + 4 * lane;
            store(out, biased(mean, args.bias, value_head + 4 * lane));
        }
    }
}
