// The part of the CUDA driver and of cuBLAS that layad calls, on the host. Preloaded into the real
// CUDA binary, it runs all of that backend, and the source of its kernels, without a GPU.
//
// It is built against NVIDIA's headers and is strict where a card might be lenient: new memory is
// NaN and ends at a guard page, work runs only when it is waited for, and a call that a recording
// forbids aborts. candle's kernels exist only as PTX, so the plain backend fails to load here.
//
// HOST_CUDA_MEMORY      bytes of device memory (default: no limit)
// HOST_CUDA_CAPABILITY  compute capability, times ten (default: 75)
// HOST_CUDA_FAULT       `record`: no graph can be made; `replay`: a graph loses a third of its work;
//                       a kernel's name: that kernel does nothing
// HOST_CUDA_TRACE       a file that gets one line for each copy, launch, graph and new peak of memory

#include <cublas_v2.h>
#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "kernels.h"

using Work = std::vector<std::function<void()>>;

struct CUstream_st {
    Work queued;
    Work* recording = nullptr;
};

struct CUmod_st {
    std::string ptx;
};

struct cublasContext {
    CUstream stream = nullptr;
    bool has_workspace = false, sums_in_f32 = false;
};

namespace {

std::mutex turn;
#define ENTER const std::lock_guard<std::mutex> entered(turn)
// As ENTER, for calls that need the calling thread to have a context.
#define ENTER_CONTEXT \
    ENTER;            \
    if (!current) misuse("a call was made on a thread that has no context")

thread_local CUcontext current;
std::map<CUdeviceptr, size_t> allocations;
size_t used_bytes, peak_bytes;
unsigned recordings;

size_t setting(const char* name, size_t otherwise) { return getenv(name) ? atoll(getenv(name)) : otherwise; }

bool fault(const std::string& name) { return getenv("HOST_CUDA_FAULT") && name == getenv("HOST_CUDA_FAULT"); }

void trace(const std::string& line) {
    static FILE* file = getenv("HOST_CUDA_TRACE") ? fopen(getenv("HOST_CUDA_TRACE"), "a") : nullptr;
    if (file) fprintf(file, "%s\n", line.c_str()), fflush(file);
}

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// The driver hands out large allocations in pages of 2 MiB.
size_t charged(size_t bytes) { return round_up(bytes, bytes > 1 << 20 ? 2 << 20 : 512); }

void require_allocated(const void* start, size_t bytes) {
    const auto address = CUdeviceptr(start);
    auto holder = allocations.upper_bound(address);
    if (holder == allocations.begin() || (--holder, address + bytes > holder->first + holder->second)) {
        misuse("a range lies outside device memory");
    }
}

void require_no_recording(const char* what) {
    if (recordings) misuse(what);
}

void enqueue(CUstream stream, const std::string& name, std::function<void()> work) {
    if (!stream) misuse("work was put on the default stream");
    if (!stream->recording) trace(name);
    (stream->recording ? *stream->recording : stream->queued).push_back(std::move(work));
}

// Products are taken in blocks of BLOCK by BLOCK sums, each LANES wide.
constexpr size_t BLOCK = 3, LANES = 8;
typedef float Lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4)));

// The columns or else the rows of a column-major matrix of halves, widened and padded with zeros.
struct Vectors {
    size_t count, pitch;
    std::vector<float> values;

    Vectors(const void* matrix, bool columns, size_t count, size_t length, size_t lead)
        : count(count), pitch(round_up(length, LANES)), values(round_up(count, BLOCK) * pitch) {
        const size_t across = columns ? count : length, down = columns ? length : count;
        if (lead < down) misuse("a leading dimension is too small");
        require_allocated(matrix, ((across - 1) * lead + down) * sizeof(__half));
        const auto halves = static_cast<const _Float16*>(matrix);
        for (size_t i = 0; i < count; i++) {
            for (size_t j = 0; j < length; j++) values[i * pitch + j] = halves[columns ? i * lead + j : j * lead + i];
        }
    }

    const Lanes& at(size_t i, size_t j) const { return reinterpret_cast<const Lanes&>(values[i * pitch + j]); }
};

// `c = alpha · rows · columns + beta · c`, column-major. As in BLAS, `c` is not read when beta is 0.
template <typename T>
void multiply(const Vectors& rows, const Vectors& columns, T* c, size_t lead, float alpha, float beta) {
    require_allocated(c, ((columns.count - 1) * lead + rows.count) * sizeof(T));
    for (size_t row = 0; row < rows.count; row += BLOCK) {
        for (size_t column = 0; column < columns.count; column += BLOCK) {
            Lanes sums[BLOCK * BLOCK] = {};
            for (size_t k = 0; k < rows.pitch; k += LANES) {
#pragma GCC unroll 9
                for (size_t n = 0; n < BLOCK * BLOCK; n++) {
                    sums[n] += rows.at(row + n % BLOCK, k) * columns.at(column + n / BLOCK, k);
                }
            }
#pragma GCC unroll 9
            for (size_t n = 0; n < BLOCK * BLOCK; n++) {
                const size_t i = row + n % BLOCK, j = column + n / BLOCK;
                float sum = 0;
                for (size_t lane = 0; lane < LANES; lane++) sum += sums[n][lane];
                if (i >= rows.count || j >= columns.count) continue;
                c[j * lead + i] = alpha * sum + (beta == 0 ? 0 : beta * float(c[j * lead + i]));
            }
        }
    }
}

}  // namespace

// The card.

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = 1, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return *device = ordinal, ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return snprintf(name, size, "Host CUDA"), CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return *context = CUcontext(1), CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = current, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
    const int capability = setting("HOST_CUDA_CAPABILITY", 75);
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? capability / 10
             : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? capability % 10
                                                                         : 0;
    return CUDA_SUCCESS;
}

// Memory.

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    ENTER_CONTEXT;
    require_no_recording("memory was allocated during a recording");
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (used_bytes + charged(bytes) > setting("HOST_CUDA_MEMORY", SIZE_MAX)) return CUDA_ERROR_OUT_OF_MEMORY;
    const size_t page = getpagesize(), body = round_up(bytes, page);
    const auto start = static_cast<char*>(mmap(nullptr, body + page, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
    if (start == MAP_FAILED || mprotect(start, body, PROT_READ | PROT_WRITE)) misuse("the host is out of memory");
    memset(start, 0xff, body);
    *address = CUdeviceptr(start + body - round_up(bytes, 256));
    allocations[*address] = bytes;
    used_bytes += charged(bytes);
    if (used_bytes > peak_bytes) trace("peak " + std::to_string(peak_bytes = used_bytes));
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER_CONTEXT;
    require_no_recording("memory was freed during a recording");
    if (!allocations.count(address)) misuse("an address was freed that is not allocated");
    const size_t page = getpagesize(), bytes = allocations.extract(address).mapped();
    // The addresses stay taken, so that a stale graph faults.
    mmap(reinterpret_cast<void*>(address / page * page), round_up(bytes, page), PROT_NONE,
         MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0);
    used_bytes -= charged(bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    ENTER_CONTEXT;
    if (stream->recording) misuse("host memory was copied during a recording");
    const auto target = reinterpret_cast<char*>(to);
    require_allocated(target, bytes);
    enqueue(stream, "upload", [=] { memcpy(target, from, bytes); });
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER_CONTEXT;
    if (stream->recording) misuse("host memory was copied during a recording");
    const auto source = reinterpret_cast<const void*>(from);
    require_allocated(source, bytes);
    enqueue(stream, "download", [=] { memcpy(to, source, bytes); });
    return CUDA_SUCCESS;
}

// Streams and kernels.

CUresult cuStreamCreate(CUstream* stream, unsigned) {
    ENTER_CONTEXT;
    return *stream = new CUstream_st, CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) { return delete stream, CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER_CONTEXT;
    if (stream->recording) misuse("a stream was waited for during its recording");
    for (const auto& work : stream->queued) work();
    stream->queued.clear();
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    ENTER_CONTEXT;
    return *module = new CUmod_st{static_cast<const char*>(image)}, CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) { return delete module, CUDA_SUCCESS; }

// A kernel is found only if nvcc compiled it too, with an argument of the same size.
CUresult cuModuleGetFunction(CUfunction* found, CUmodule module, const char* name) {
    for (CUfunc_st& function : kernels()) {
        const auto parameter = " " + function.name + "_param_0[" + std::to_string(function.argument_bytes) + "]";
        if (function.name == name && module->ptx.find(parameter) != std::string::npos) {
            return *found = &function, CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned count, unsigned count_y,
                        unsigned count_z, unsigned shared_bytes, CUstream stream, void** arguments, void**) {
    ENTER_CONTEXT;
    if (x == 0 || y == 0 || y > 65535 || count == 0 || count > 1024) return CUDA_ERROR_INVALID_VALUE;
    if (z * count_y * count_z != 1 || shared_bytes || count % 32) misuse("this launch is not modelled");
    if (fault(function->name)) return CUDA_SUCCESS;
    enqueue(stream, "kernel " + function->name, function->bind(x, y, count, arguments[0]));
    return CUDA_SUCCESS;
}

// Graphs.

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    ENTER_CONTEXT;
    if (stream->recording) misuse("a recording was never ended");
    return recordings++, stream->recording = new Work, CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    ENTER_CONTEXT;
    *graph = CUgraph(stream->recording);
    return recordings--, stream->recording = nullptr, CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* instance, CUgraph graph, unsigned long long) {
    ENTER_CONTEXT;
    if (fault("record")) return CUDA_ERROR_NOT_SUPPORTED;
    const auto work = new Work(*reinterpret_cast<Work*>(graph));
    if (fault("replay")) work->erase(work->begin() + work->size() / 3, work->end() - work->size() / 3);
    trace("record");
    return *instance = CUgraphExec(work), CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
    ENTER_CONTEXT;
    enqueue(stream, "replay", [all = *reinterpret_cast<Work*>(instance)] {
        for (const auto& work : all) work();
    });
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return delete reinterpret_cast<Work*>(graph), CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec instance) { return delete reinterpret_cast<Work*>(instance), CUDA_SUCCESS; }

// cuBLAS.

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
    ENTER_CONTEXT;
    return *handle = new cublasContext, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    ENTER;
    require_no_recording("cuBLAS was shut down, which waits for the card, during a recording");
    return delete handle, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    return handle->stream = stream, handle->has_workspace = false, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
    ENTER;
    require_allocated(workspace, bytes);
    return handle->has_workspace = true, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    return handle->sums_in_f32 = mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n,
                            int k, const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute_type, cublasGemmAlgo_t) {
    ENTER_CONTEXT;
    if (a_type != CUDA_R_16F || b_type != CUDA_R_16F || (c_type != CUDA_R_16F && c_type != CUDA_R_32F)) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    if (m <= 0 || n <= 0 || k <= 0 || ldc < m) return CUBLAS_STATUS_INVALID_VALUE;
    if (compute_type != CUBLAS_COMPUTE_32F || !handle->sums_in_f32) misuse("a product may be summed in f16");
    if (!handle->has_workspace) misuse("cuBLAS would allocate a workspace of its own");
    const float scale = *static_cast<const float*>(alpha), keep = *static_cast<const float*>(beta);
    enqueue(handle->stream, "product", [=] {
        const Vectors rows(a, op_a != CUBLAS_OP_N, m, k, lda), columns(b, op_b == CUBLAS_OP_N, n, k, ldb);
        if (c_type == CUDA_R_32F) {
            multiply(rows, columns, static_cast<float*>(c), ldc, scale, keep);
        } else {
            multiply(rows, columns, static_cast<_Float16*>(c), ldc, scale, keep);
        }
    });
    return CUBLAS_STATUS_SUCCESS;
}
