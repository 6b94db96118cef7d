//! The operations that the forward pass is written in. A backend supplies these, never a second
//! copy of the model.
//!
//! Each is as wide as fusion can reach, from one read or write of the residual stream to the next.
//! The stream, norms and softmax are f32 at every precision.

use super::Result;
use crate::{checkpoint::Weight, model::Batch};

/// A layer norm as the checkpoint has it.
pub struct NormWeights {
    /// `[width]`.
    pub weight: Weight,
    /// `[width]`; the encoder's norms have none.
    pub bias: Option<Weight>,
    /// Added to the variance.
    pub eps: f32,
}

/// A linear layer as the checkpoint has it, with what follows it.
#[derive(Clone)]
pub struct LinearWeights {
    /// `[outputs, inputs]`.
    pub weight: Weight,
    /// `[outputs]`; the encoder's layers have none.
    pub bias: Option<Weight>,
    /// What the layer is for, which settles the one operation that it is passed to.
    pub role: Role,
    /// Only the tokens of [`Batch::picks`] pass through it, so it is worth little speed.
    pub picks_only: bool,
}

/// What a linear layer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Gives [`Backend::attend`] all of Q, then all of K, then all of V.
    Qkv,
    /// Takes attention's result back to the stream, in [`Backend::add_linear`].
    AttentionOut,
    /// Followed by an activation, in [`Backend::project`].
    Up(Activation),
    /// Takes an activation's result back to the stream, in [`Backend::add_linear`].
    Down,
}

/// What follows a [`Role::Up`] layer. GELU is always the exact form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `gelu(first half) * second half`, so half as wide as the layer.
    Geglu,
    /// `max(0, x)`.
    Relu,
    /// `gelu(x)`.
    Gelu,
}

/// Which tokens attend to which, always within their own row.
pub enum Attention<'a, Rotary> {
    /// With rotary positions, between the pairs of [`Batch::sees`].
    Encoder { rotary: &'a Rotary, window: Option<usize> },
    /// Every token to every token.
    Head,
    /// Only the tokens of [`Batch::picks`], to every token. The result has a line for each pick.
    Picks,
}

/// What leaves the device: two `[picks, width]` matrices.
pub struct Readout {
    /// The final residual stream.
    pub stream: Vec<f32>,
    /// The scorer's hidden layer.
    pub scorer: Vec<f32>,
}

/// Runs the model's operations on one device at one precision.
pub trait Backend: Send + Sized {
    /// An embedding table, `[entries, width]`.
    type Table: Send + Sync;
    /// A layer norm.
    type Norm: Send + Sync;
    /// A linear layer, packed for its role.
    type Linear: Send + Sync;
    /// Cosines and sines for every position.
    type Rotary: Send + Sync;
    /// A [`Batch`] on the device, and whatever else lasts for one pass.
    type Pass<'a>;
    /// The residual stream, `[tokens, width]` in f32.
    type Stream;
    /// The input of [`Backend::add_linear`], in whatever form suits it.
    type Hidden;

    /// Prepares an embedding table.
    fn table(&self, weight: Weight) -> Result<Self::Table>;
    /// Prepares a layer norm.
    fn norm(&self, weights: NormWeights) -> Result<Self::Norm>;
    /// Prepares a linear layer.
    fn linear(&self, weights: LinearWeights) -> Result<Self::Linear>;
    /// Prepares a `[positions, 64]` table, whose lines hold 32 cosines and then 32 sines.
    fn rotary(&self, table: Vec<f32>) -> Result<Self::Rotary>;

    /// Puts `batch` on the device, runs `network` or replays a recording of it, and reads back its
    /// two results. What `network` does depends on nothing but its arguments.
    fn execute(
        &self,
        batch: &Batch,
        network: impl Fn(&Self, &Self::Pass<'_>) -> Result<(Self::Stream, Self::Hidden)> + Sync,
    ) -> Result<Readout>;

    /// `norm(table[id])` for each token.
    fn embed(&self, pass: &Self::Pass<'_>, table: &Self::Table, norm: &Self::Norm) -> Result<Self::Stream>;

    /// `attention(qkv(norm(x)))` with heads of 64 and scores scaled by 1/8.
    fn attend(
        &self,
        pass: &Self::Pass<'_>,
        x: &Self::Stream,
        norm: Option<&Self::Norm>,
        qkv: &Self::Linear,
        attention: Attention<Self::Rotary>,
    ) -> Result<Self::Hidden>;

    /// `activation(up(norm(x)))`.
    fn project(
        &self,
        pass: &Self::Pass<'_>,
        x: &Self::Stream,
        norm: &Self::Norm,
        up: &Self::Linear,
    ) -> Result<Self::Hidden>;

    /// `x + linear(hidden)`.
    fn add_linear(
        &self,
        pass: &Self::Pass<'_>,
        x: Self::Stream,
        hidden: Self::Hidden,
        linear: &Self::Linear,
    ) -> Result<Self::Stream>;

    /// `norm(x) + table[kind]` for each token.
    fn add_kind(
        &self,
        pass: &Self::Pass<'_>,
        x: Self::Stream,
        norm: &Self::Norm,
        table: &Self::Table,
    ) -> Result<Self::Stream>;

    /// The lines of [`Batch::picks`].
    fn pick(&self, pass: &Self::Pass<'_>, x: Self::Stream) -> Result<Self::Stream>;
}
