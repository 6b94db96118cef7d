// Every kernel of the fused CUDA backend, as one module.
//
// Each takes one struct, which ../args.rs mirrors field by field. A null pointer leaves its step out.
// Matrices are row-major, a "line" is one token's row of them, and all arithmetic is f32. Lines that
// only pad a batch hold anything, NaN included, so no kernel lets one line's values reach another's
// but attention, which reads real tokens only.
//
// The source keeps to plain CUDA, so that tests/cuda can run it on a CPU.

#include "attention.cuh"
#include "lines.cuh"
