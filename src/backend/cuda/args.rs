//! The kernels' names and arguments. Each struct mirrors the one of the same name in `kernels/`,
//! where its fields are described.

use super::cudarc::driver::DeviceRepr;

/// An address on the device; 0 is null.
pub type Address = u64;

/// Threads in a block of `attention`.
pub const ATTENTION_THREADS: usize = 128;
/// The window of a layer that has none: past any distance, with room to add to it.
pub const NO_WINDOW: u32 = 1 << 30;

/// A kernel that takes an `Args`.
pub struct Kernel<Args>(pub &'static str, std::marker::PhantomData<Args>);

/// Declares each kernel with its argument, and lists their names.
macro_rules! kernels {
    ($($argument:ty: $($constant:ident = $name:literal),+;)+) => {
        $(
            // SAFETY: it is `repr(C)` and holds only numbers.
            unsafe impl DeviceRepr for $argument {}
            $(pub const $constant: Kernel<$argument> = Kernel($name, std::marker::PhantomData);)+
        )+
        /// The names of all kernels.
        pub const KERNELS: &[&str] = &[$($($name),+),+];
    };
}

kernels! {
    EmbeddingArgs: EMBED_NORM = "embed_norm", NORM_EMBED = "norm_embed";
    ResidualArgs: RESIDUAL_NORM = "residual_norm";
    ActivationArgs: GEGLU = "geglu", GELU = "gelu", RELU = "relu";
    GatherArgs: GATHER = "gather";
    ReadoutArgs: READ_OUT = "read_out";
    AttentionArgs: ATTENTION = "attention";
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Stream {
    pub values: Address,
    pub owed: Address,
    pub width: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Norm {
    pub weight: Address,
    pub bias: Address,
    pub eps: f32,
}

#[repr(C)]
pub struct Lookup {
    pub table: Address,
    pub indices: Address,
}

#[repr(C)]
pub struct EmbeddingArgs {
    pub x: Stream,
    pub norm: Norm,
    pub lookup: Lookup,
}

#[repr(C)]
pub struct ResidualArgs {
    pub x: Stream,
    pub norm: Norm,
    pub out: Address,
}

#[repr(C)]
pub struct ActivationArgs {
    pub values: Address,
    pub bias: Address,
    pub width: u32,
    pub stride: u32,
}

#[repr(C)]
pub struct GatherArgs {
    pub x: Stream,
    pub picks: Address,
    pub out: Address,
}

#[repr(C)]
pub struct ReadoutArgs {
    pub x: Stream,
    pub hidden: Address,
    pub out: Address,
    pub hidden_stride: u32,
}

#[repr(C)]
pub struct AttentionArgs {
    pub qkv: Address,
    pub bias: Address,
    pub rotary: Address,
    pub positions: Address,
    pub options: Address,
    pub picks: Address,
    pub tiles: Address,
    pub out: Address,
    pub width: u32,
    pub window: u32,
}
