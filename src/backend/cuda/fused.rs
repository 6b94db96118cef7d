//! The model's operations as our own kernels and cuBLAS products, over fixed buffers.
//!
//! A pass is one upload, the work of its bucket, and one download. That work allocates nothing and
//! depends on the batch only through the upload, so it can be recorded once and replayed.
//!
//! Every launch is sound for the same reasons: its buffers were sized by [`Widths::buffers`] for the
//! pass's bucket or a larger one, `linear` refuses a layer wider than they are, the model checks
//! each id and position against its tables, and the weights outlive the pass.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
};

use half::{f16, slice::HalfFloatSliceExt};

use super::{
    args::{self, Address},
    cudarc::driver::DeviceRepr,
    driver::{Buffer, Card, Graph, Product, Queue, Sink},
    plan::{BATCH_TOKENS, Bucket, Buffers, Input, TILE_QUERIES, Widths},
};
use crate::{
    backend::{Activation, Attention, Backend, Error, LinearWeights, NormWeights, Readout, Result, Role},
    checkpoint::Weight,
    model::{Batch, HEAD_DIM},
};

/// Values that one thread of a line kernel takes.
const QUAD: usize = 4;
const WARP: usize = 32;
/// The most threads that CUDA allows in a block; a norm's line must fit in one.
const BLOCK_THREADS: usize = 1024;
const ACTIVATION_THREADS: usize = 128;
/// Values of a matrix that are narrowed and uploaded at a time, to bound the host's memory.
const UPLOAD_VALUES: usize = 1 << 20;

/// How the work of a pass reaches the card.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launch {
    /// As one graph, recorded when its bucket is first met.
    Graphs,
    /// Kernel by kernel.
    Direct,
}

/// The fused CUDA backend.
pub struct Fused {
    workspace: RefCell<Option<Workspace>>,
    queue: Queue,
    widths: Widths,
    launch: Launch,
    /// Whether any graph has been recorded yet.
    proven: Cell<bool>,
}

/// The fixed buffers, and the graphs that have their addresses in them.
struct Workspace {
    /// `None` for a bucket whose graph could not be recorded.
    graphs: HashMap<Bucket, Option<Graph>>,
    buffers: Buffers<Buffer>,
    capacity: Bucket,
}

/// One pass: its bucket, and where things are on the card.
pub struct Pass<'a> {
    bucket: Bucket,
    input: Input,
    buffers: &'a Buffers<Buffer>,
}

impl Pass<'_> {
    /// The part of the upload that starts at `word`.
    fn uploaded(&self, word: usize) -> Address {
        self.buffers.input.address() + (word * size_of::<u32>()) as u64
    }
}

/// The residual stream.
pub struct Stream {
    values: Address,
    lines: usize,
    /// The bias of the last product that was added, if no kernel has added it yet.
    owed: Cell<Address>,
}

/// An f16 matrix in one of the fixed buffers, valid until the next norm or product.
pub struct Hidden {
    values: Address,
    stride: usize,
}

/// A layer norm, in f32.
pub struct Norm {
    weight: Buffer,
    bias: Option<Buffer>,
    eps: f32,
}

impl Norm {
    fn args(&self) -> args::Norm {
        args::Norm { weight: self.weight.address(), bias: or_null(&self.bias), eps: self.eps }
    }
}

/// A linear layer: f16 weights and an f32 bias.
pub struct Linear {
    weight: Buffer,
    bias: Option<Buffer>,
    outputs: usize,
    inputs: usize,
    role: Role,
}

fn or_null(buffer: &Option<Buffer>) -> Address {
    buffer.as_ref().map_or(0, Buffer::address)
}

impl Fused {
    /// A backend on `card` for one model of these `widths`.
    pub fn new(card: &Card, widths: Widths, launch: Launch) -> Result<Self> {
        if widths.stream > QUAD * BLOCK_THREADS {
            return Err(Error::Unavailable(format!("the kernels cannot take a width of {}", widths.stream)));
        }
        Ok(Self { workspace: None.into(), queue: Queue::new(card)?, widths, launch, proven: false.into() })
    }

    fn upload_f32(&self, values: &[f32]) -> Result<Buffer> {
        let buffer = self.queue.allocate(size_of_val(values))?;
        buffer.upload(0, values)?;
        Ok(buffer)
    }

    fn upload_f16(&self, weight: &Weight) -> Result<Buffer> {
        let count: usize = weight.shape().iter().product();
        let buffer = self.queue.allocate(count * size_of::<f16>())?;
        let mut wide = vec![0.0; count.min(UPLOAD_VALUES)];
        let mut narrow = vec![f16::ZERO; wide.len()];
        for start in (0..count).step_by(UPLOAD_VALUES) {
            let length = UPLOAD_VALUES.min(count - start);
            weight.read(start, &mut wide[..length]);
            narrow[..length].convert_from_f32_slice(&wide[..length]);
            buffer.upload(start * size_of::<f16>(), &narrow[..length])?;
        }
        weight.release();
        Ok(buffer)
    }

    /// Buffers for a whole batch if there is memory for them, or else for at least `bucket`.
    fn new_workspace(&self, bucket: Bucket) -> Result<Workspace> {
        let mut capacity = bucket.or(Bucket::of(BATCH_TOKENS));
        loop {
            match self.widths.buffers(capacity).try_map(|&bytes| self.queue.allocate(bytes)) {
                Err(error) if error.is_out_of_memory() && capacity != bucket => {
                    capacity = bucket.or(Bucket::of(capacity.tokens / 2));
                }
                buffers => return Ok(Workspace { graphs: HashMap::new(), buffers: buffers?, capacity }),
            }
        }
    }

    /// Records `work`. Only the very first failure is an error, for the self-check to step down on;
    /// a server that is already answering goes on without that one graph.
    fn record(&self, bucket: Bucket, work: impl Fn() -> Result<()>) -> Result<Option<Graph>> {
        // cuBLAS loads its kernels when it first meets a shape, which is best done outside a recording.
        work()?;
        match self.queue.record(work) {
            Err(error) if self.proven.get() => {
                tracing::warn!("passes of {} tokens will run without a graph: {error}", bucket.tokens);
                Ok(None)
            }
            graph => graph.inspect(|_| self.proven.set(true)).map(Some),
        }
    }

    fn stream_args(&self, x: &Stream) -> args::Stream {
        args::Stream { values: x.values, owed: x.owed.get(), width: self.widths.stream as u32 }
    }

    /// Runs a kernel that gives each of `lines` of the stream one block.
    fn each_line<A: DeviceRepr>(&self, kernel: args::Kernel<A>, lines: usize, args: A) -> Result<()> {
        let threads = (self.widths.stream / QUAD).next_multiple_of(WARP);
        // SAFETY: see the module's comment.
        unsafe { self.queue.launch(kernel, [lines, 1], threads, args) }
    }

    /// Runs one of the two kernels that rewrite the stream with a norm and a line of `table`.
    fn with_embedding(
        &self,
        kernel: args::Kernel<args::EmbeddingArgs>,
        x: Stream,
        norm: &Norm,
        (table, indices): (&Buffer, Address),
    ) -> Result<Stream> {
        let lookup = args::Lookup { table: table.address(), indices };
        let args = args::EmbeddingArgs { x: self.stream_args(&x), norm: norm.args(), lookup };
        self.each_line(kernel, x.lines, args)?;
        Ok(Stream { owed: 0.into(), ..x })
    }

    fn multiply(&self, input: &Hidden, linear: &Linear, lines: usize, out: Sink) -> Result<()> {
        let Linear { outputs, inputs, .. } = *linear;
        let (weight, input, input_stride) = (linear.weight.address(), input.values, input.stride);
        // SAFETY: see the module's comment.
        unsafe { self.queue.multiply(Product { weight, input, input_stride, out, lines, outputs, inputs }) }
    }

    /// `linear(norm(x))` without the layer's bias, which the next kernel adds.
    fn normed_product(
        &self,
        pass: &Pass,
        x: &Stream,
        norm: Option<&Norm>,
        linear: &Linear,
    ) -> Result<Hidden> {
        let normed = Hidden { values: pass.buffers.narrow.address(), stride: self.widths.stream };
        let norm = norm.map(Norm::args).unwrap_or_default();
        let args = args::ResidualArgs { x: self.stream_args(x), norm, out: normed.values };
        self.each_line(args::RESIDUAL_NORM, x.lines, args)?;
        x.owed.set(0);
        let product = Hidden { values: pass.buffers.wide.address(), stride: linear.outputs };
        self.multiply(&normed, linear, x.lines, Sink::Half(product.values))?;
        Ok(product)
    }
}

impl Backend for Fused {
    type Table = Buffer;
    type Norm = Norm;
    type Linear = Linear;
    type Rotary = Buffer;
    type Pass<'a> = Pass<'a>;
    type Stream = Stream;
    type Hidden = Hidden;

    fn table(&self, weight: Weight) -> Result<Buffer> {
        self.upload_f16(&weight)
    }

    fn norm(&self, weights: NormWeights) -> Result<Norm> {
        let bias = weights.bias.map(|bias| self.upload_f32(&bias.to_vec())).transpose()?;
        Ok(Norm { weight: self.upload_f32(&weights.weight.to_vec())?, bias, eps: weights.eps })
    }

    fn linear(&self, weights: LinearWeights) -> Result<Linear> {
        let (outputs, inputs) = (weights.weight.shape()[0], weights.weight.shape()[1]);
        // GeGLU reads quads from both halves of a line.
        if outputs > self.widths.widest || outputs % (2 * QUAD) != 0 {
            return Err(Error::Unavailable(format!("the kernels cannot take a layer of {outputs} outputs")));
        }
        let bias = weights.bias.map(|bias| self.upload_f32(&bias.to_vec())).transpose()?;
        Ok(Linear { weight: self.upload_f16(&weights.weight)?, bias, outputs, inputs, role: weights.role })
    }

    fn rotary(&self, table: Vec<f32>) -> Result<Buffer> {
        self.upload_f32(&table)
    }

    fn execute(
        &self,
        batch: &Batch,
        network: impl Fn(&Self, &Pass) -> Result<(Stream, Hidden)> + Sync,
    ) -> Result<Readout> {
        let (bucket, width) = (Bucket::holding(batch), self.widths.stream);
        let mut slot = self.workspace.borrow_mut();
        let Workspace { graphs, buffers, .. } = match &mut *slot {
            Some(workspace) if workspace.capacity.or(bucket) == workspace.capacity => workspace,
            // The old one goes only once the new one exists, so a failure here costs no graphs.
            slot => slot.insert(self.new_workspace(bucket)?),
        };
        let pass = Pass { bucket, input: bucket.input(), buffers };
        let work = || {
            let (x, hidden) = network(self, &pass)?;
            let (x, out) = (self.stream_args(&x), buffers.readout.address());
            let args =
                args::ReadoutArgs { x, hidden: hidden.values, out, hidden_stride: hidden.stride as u32 };
            self.each_line(args::READ_OUT, bucket.picks, args)
        };

        buffers.input.upload(0, &bucket.pad(batch))?;
        let usual = !batch.encoder_only && bucket.tokens <= BATCH_TOKENS;
        if self.launch == Launch::Graphs && usual && !graphs.contains_key(&bucket) {
            graphs.insert(bucket, self.record(bucket, work)?);
        }
        // An encoder-only batch has more picks than any usual bucket, so it finds no graph.
        match graphs.get(&bucket) {
            Some(Some(graph)) => graph.replay()?,
            _ => work()?,
        }
        let lines = buffers.readout.download(batch.picks.len() * 2 * width)?;
        let side = |side: usize| lines.chunks(width).skip(side).step_by(2).collect::<Vec<_>>().concat();
        Ok(Readout { stream: side(0), scorer: side(1) })
    }

    fn embed(&self, pass: &Pass, table: &Buffer, norm: &Norm) -> Result<Stream> {
        let x = Stream { values: pass.buffers.stream.address(), lines: pass.bucket.tokens, owed: 0.into() };
        self.with_embedding(args::EMBED_NORM, x, norm, (table, pass.uploaded(pass.input.ids)))
    }

    fn attend(
        &self,
        pass: &Pass,
        x: &Stream,
        norm: Option<&Norm>,
        qkv: &Linear,
        attention: Attention<Buffer>,
    ) -> Result<Hidden> {
        let width = self.widths.stream;
        let mixed = Hidden { values: pass.buffers.narrow.address(), stride: width };
        let mut args = args::AttentionArgs {
            qkv: self.normed_product(pass, x, norm, qkv)?.values,
            bias: or_null(&qkv.bias),
            rotary: 0,
            positions: pass.uploaded(pass.input.positions),
            options: pass.uploaded(pass.input.options),
            picks: 0,
            tiles: pass.uploaded(pass.input.token_tiles),
            out: mixed.values,
            width: width as u32,
            window: args::NO_WINDOW,
        };
        match attention {
            Attention::Encoder { rotary, window } => {
                args.rotary = rotary.address();
                args.window = window.unwrap_or(usize::MAX).min(args::NO_WINDOW as usize) as u32;
            }
            Attention::Head => {}
            Attention::Picks => {
                (args.picks, args.tiles) =
                    (pass.uploaded(pass.input.picks), pass.uploaded(pass.input.pick_tiles));
            }
        }
        // A block for each tile while tiles are half full on average; past that, blocks take several.
        let grid = [width / HEAD_DIM, 2 * pass.bucket.tokens / TILE_QUERIES];
        // SAFETY: see the module's comment.
        unsafe { self.queue.launch(args::ATTENTION, grid, args::ATTENTION_THREADS, args) }?;
        Ok(mixed)
    }

    fn project(&self, pass: &Pass, x: &Stream, norm: &Norm, up: &Linear) -> Result<Hidden> {
        let hidden = self.normed_product(pass, x, Some(norm), up)?;
        let (kernel, width) = match up.role {
            Role::Up(Activation::Geglu) => (args::GEGLU, up.outputs / 2),
            Role::Up(Activation::Relu) => (args::RELU, up.outputs),
            _ => (args::GELU, up.outputs),
        };
        let (values, bias, stride) = (hidden.values, or_null(&up.bias), hidden.stride as u32);
        let args = args::ActivationArgs { values, bias, width: width as u32, stride };
        let grid = [x.lines, width.div_ceil(QUAD * ACTIVATION_THREADS)];
        // SAFETY: see the module's comment.
        unsafe { self.queue.launch(kernel, grid, ACTIVATION_THREADS, args) }?;
        Ok(hidden)
    }

    fn add_linear(&self, _: &Pass, x: Stream, hidden: Hidden, linear: &Linear) -> Result<Stream> {
        assert_eq!(x.owed.get(), 0, "making `hidden` read the stream, which settled it");
        self.multiply(&hidden, linear, x.lines, Sink::Sum(x.values))?;
        Ok(Stream { owed: or_null(&linear.bias).into(), ..x })
    }

    fn add_kind(&self, pass: &Pass, x: Stream, norm: &Norm, table: &Buffer) -> Result<Stream> {
        self.with_embedding(args::NORM_EMBED, x, norm, (table, pass.uploaded(pass.input.kinds)))
    }

    fn pick(&self, pass: &Pass, x: Stream) -> Result<Stream> {
        let (picks, out) = (pass.uploaded(pass.input.picks), pass.buffers.picked.address());
        let lines = pass.bucket.picks;
        self.each_line(args::GATHER, lines, args::GatherArgs { x: self.stream_args(&x), picks, out })?;
        Ok(Stream { values: out, lines, owed: 0.into() })
    }
}
