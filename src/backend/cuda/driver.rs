//! Every call into the CUDA driver and cuBLAS: one stream on one card, its memory, launches, matrix
//! products and graphs.

use std::{
    collections::HashMap,
    ffi::c_void,
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::{
    args::{Address, KERNELS, Kernel},
    cudarc::{
        cublas::{result as blas, sys as blas_sys},
        driver::{
            CudaContext, CudaFunction, CudaGraph, CudaStream, DeviceRepr, LaunchConfig, PushKernelArg,
            result, sys,
        },
    },
    plan::BLAS_WORKSPACE_BYTES,
};
use crate::backend::{Error, Result};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));
/// The oldest card that the kernels are compiled for.
const OLDEST: (i32, i32) = (7, 5);

/// Keeps a recording apart from calls that wait for the whole card, which would spoil it from any
/// thread: one checkpoint can be loaded or dropped while another runs.
pub fn whole_card() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Names the step that failed. The cause keeps its code, by which running out of memory is known.
fn failed<E: Display>(step: &str) -> impl FnOnce(E) -> Error {
    move |cause| Error::Device(candle_core::Error::Msg(format!("CUDA could not {step}: {cause}")))
}

/// A card that is new enough for the kernels.
#[derive(Clone)]
pub struct Card {
    context: Arc<CudaContext>,
    /// Its model, compute capability and driver.
    pub description: String,
}

impl Card {
    /// Opens card number `ordinal`.
    pub fn open(ordinal: usize) -> Result<Self> {
        let count = CudaContext::device_count().map_err(failed("start the NVIDIA driver"))?;
        if ordinal >= count as usize {
            return Err(Error::Unavailable(format!("the driver shows {count} GPU(s), numbered from 0")));
        }
        let context = CudaContext::new(ordinal).map_err(failed("open the GPU"))?;
        // SAFETY: tracking orders cudarc's own slices across streams, and this context makes none.
        unsafe { context.disable_event_tracking() };
        let name = context.name().map_err(failed("name the GPU"))?;
        let (major, minor) = context.compute_capability().map_err(failed("describe the GPU"))?;
        if (major, minor) < OLDEST {
            return Err(Error::Unavailable(format!(
                "{name} has compute capability {major}.{minor}, and {}.{} is the least that works",
                OLDEST.0, OLDEST.1
            )));
        }
        let mut version = 0;
        // SAFETY: it writes one integer.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failed("describe the driver"))?;
        let (release, update) = (version / 1000, version % 1000 / 10);
        let description = format!("{name}, compute capability {major}.{minor}, CUDA {release}.{update}");
        Ok(Self { context, description })
    }

    /// The card's number.
    pub fn ordinal(&self) -> usize {
        self.context.ordinal()
    }
}

/// Memory on the card, freed on drop once the work queued on its stream is done.
pub struct Buffer {
    stream: Arc<CudaStream>,
    address: Address,
    bytes: usize,
}

impl Buffer {
    fn new(stream: &Arc<CudaStream>, bytes: usize) -> Result<Self> {
        let _lock = whole_card();
        stream.context().bind_to_thread().map_err(failed("select the GPU"))?;
        // SAFETY: the memory is uninitialised, and the host sees it only through `download`.
        let address = unsafe { result::malloc_sync(bytes) }.map_err(failed("allocate memory"))?;
        Ok(Self { stream: Arc::clone(stream), address, bytes })
    }

    /// Where it starts, on a 256-byte boundary.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Copies `values` to `offset` bytes in.
    pub fn upload<T: bytemuck::Pod>(&self, offset: usize, values: &[T]) -> Result<()> {
        assert!(offset + size_of_val(values) <= self.bytes, "an upload must fit its buffer");
        self.stream.context().bind_to_thread().map_err(failed("select the GPU"))?;
        // SAFETY: the range is checked above, and `values` outlives the wait below.
        let copied = unsafe {
            result::memcpy_htod_async(self.address + offset as u64, values, self.stream.cu_stream())
        };
        copied.and(self.stream.synchronize()).map_err(failed("copy to the GPU"))
    }

    /// Waits for the stream and returns the first `count` values.
    pub fn download(&self, count: usize) -> Result<Vec<f32>> {
        let mut values = vec![0.0f32; count];
        assert!(size_of_val(&values[..]) <= self.bytes, "a download must fit its buffer");
        self.stream.context().bind_to_thread().map_err(failed("select the GPU"))?;
        // SAFETY: the range is checked above, and `values` outlives the wait below.
        let copied = unsafe { result::memcpy_dtoh_async(&mut values, self.address, self.stream.cu_stream()) };
        copied.and(self.stream.synchronize()).map_err(failed("finish a pass"))?;
        Ok(values)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let _lock = whole_card();
        // These fail only once the context is lost, which takes its memory with it.
        let _ = self.stream.synchronize();
        // SAFETY: the address is ours, and nothing queued can still use it.
        let _ = unsafe { result::free_sync(self.address) };
    }
}

/// Recorded work, with its shapes and addresses frozen.
pub struct Graph(CudaGraph);

// SAFETY: a graph may be used from any thread, one at a time, and this type is not `Sync`.
unsafe impl Send for Graph {}

impl Graph {
    /// Queues the work again.
    pub fn replay(&self) -> Result<()> {
        self.0.launch().map_err(failed("replay a graph"))
    }
}

/// `out = input · weightᵀ`, or `out +=`, all row-major, with f16 operands and f32 sums.
pub struct Product {
    /// `[outputs, inputs]`.
    pub weight: Address,
    /// `[lines, inputs]`, with lines `input_stride` apart.
    pub input: Address,
    pub input_stride: usize,
    pub out: Sink,
    pub lines: usize,
    pub outputs: usize,
    pub inputs: usize,
}

/// Where the `[lines, outputs]` result of a product goes.
pub enum Sink {
    /// It replaces a matrix of f16.
    Half(Address),
    /// It is added to a matrix of f32.
    Sum(Address),
}

/// One model's line of work on a card. Calls return once the work is queued.
pub struct Queue {
    stream: Arc<CudaStream>,
    kernels: HashMap<&'static str, CudaFunction>,
    /// Held raw: cudarc's wrapper panics in `drop` when the context has been lost.
    blas: blas_sys::cublasHandle_t,
    blas_workspace: Buffer,
}

// SAFETY: a cuBLAS handle may be used from any thread, one at a time, and this type is not `Sync`.
unsafe impl Send for Queue {}

impl Queue {
    /// Loads the kernels and starts cuBLAS on a new stream.
    pub fn new(card: &Card) -> Result<Self> {
        let stream = card.context.new_stream().map_err(failed("make a stream"))?;
        let blas_workspace = Buffer::new(&stream, BLAS_WORKSPACE_BYTES)?;
        let started = || {
            let _lock = whole_card();
            let step = "load the kernels (the driver must be as new as the toolkit that built them)";
            let module = card.context.load_module(PTX.into()).map_err(failed(step))?;
            let kernels =
                KERNELS.iter().map(|&name| Ok((name, module.load_function(name).map_err(failed(step))?)));
            Ok::<_, Error>((
                kernels.collect::<Result<_>>()?,
                blas::create_handle().map_err(failed("start cuBLAS"))?,
            ))
        };
        let (kernels, blas) = started()?;
        let queue = Self { stream, kernels, blas, blas_workspace };
        queue.configure_blas().map_err(failed("set up cuBLAS"))?;
        Ok(queue)
    }

    fn configure_blas(&self) -> Result<(), blas::CublasError> {
        let workspace = self.blas_workspace.address as *mut c_void;
        // Without this, a product that is split along its inputs may add up its parts in f16.
        let math = blas_sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is live, and the stream and the workspace outlive it.
        unsafe {
            // In this order, since setting the stream forgets the workspace. Given none, cuBLAS
            // would put an allocation into every graph.
            blas::set_stream(self.blas, self.stream.cu_stream().cast())?;
            blas_sys::cublasSetWorkspace_v2(self.blas, workspace, BLAS_WORKSPACE_BYTES).result()?;
            blas_sys::cublasSetMathMode(self.blas, math).result()
        }
    }

    /// Uninitialised memory whose copies are ordered with this queue's work.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Buffer::new(&self.stream, bytes)
    }

    /// Queues `kernel` on a grid of blocks of `threads`.
    ///
    /// # Safety
    /// Whatever the kernel reaches through `args` on this grid must lie in live buffers.
    pub unsafe fn launch<A: DeviceRepr>(
        &self,
        kernel: Kernel<A>,
        [x, y]: [usize; 2],
        threads: usize,
        args: A,
    ) -> Result<()> {
        let (grid_dim, block_dim) = ((x as u32, y as u32, 1), (threads as u32, 1, 1));
        let config = LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 };
        // SAFETY: `Kernel<A>` ties the kernel to its argument; the caller vouches for the rest.
        unsafe { self.stream.launch_builder(&self.kernels[kernel.0]).arg(&args).launch(config) }
            .map(drop)
            .map_err(failed(kernel.0))
    }

    /// Queues `product`.
    ///
    /// # Safety
    /// Its three matrices must lie in live buffers.
    pub unsafe fn multiply(&self, product: Product) -> Result<()> {
        use blas_sys::{cublasOperation_t::*, cudaDataType_t::*};
        let (out, out_type, beta) = match product.out {
            Sink::Half(address) => (address, CUDA_R_16F, 0.0f32),
            Sink::Sum(address) => (address, CUDA_R_32F, 1.0),
        };
        let (alpha, outputs, inputs) = (1.0f32, product.outputs as i32, product.inputs as i32);
        self.stream.context().bind_to_thread().map_err(failed("select the GPU"))?;
        // cuBLAS is column-major, so it sees each matrix transposed: outᵀ = (weightᵀ)ᵀ · inputᵀ.
        // SAFETY: the caller vouches for the matrices. The scalars are f32, as the compute type
        // demands, and are read before the call returns, also into a graph.
        unsafe {
            blas::gemm_ex(
                self.blas,
                CUBLAS_OP_T,
                CUBLAS_OP_N,
                outputs,
                product.lines as i32,
                inputs,
                (&raw const alpha).cast(),
                product.weight as *const c_void,
                CUDA_R_16F,
                inputs,
                product.input as *const c_void,
                CUDA_R_16F,
                product.input_stride as i32,
                (&raw const beta).cast(),
                out as *mut c_void,
                out_type,
                outputs,
                blas_sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                blas_sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
        .map_err(failed("multiply"))
    }

    /// Records what `work` queues, in place of running it. It must not allocate, free or copy.
    pub fn record(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let _lock = whole_card();
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        self.stream.begin_capture(mode).map_err(failed("start recording a graph"))?;
        let queued = work();
        // Ended whatever happened, or the stream would stay unusable.
        let graph = self.stream.end_capture(sys::CUgraphInstantiate_flags(0));
        queued?;
        let step = "record a graph";
        graph.map_err(failed(step))?.map(Graph).ok_or_else(|| failed(step)("it came back empty"))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let _lock = whole_card();
        let _ = self.stream.synchronize();
        // SAFETY: the handle is ours, and its work is done.
        let _ = unsafe { blas::destroy_handle(self.blas) };
        // Unloading the module waits for the card too.
        self.kernels.clear();
    }
}
