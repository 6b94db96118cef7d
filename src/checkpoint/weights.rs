//! The tensors of `model.safetensors`, read in place.

use std::{ops::Range, path::Path, sync::Arc};

use half::{bf16, f16, slice::HalfFloatSliceExt};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors, tensor::Metadata};
use sha2::{Digest, Sha256};

use super::{Error, hex};

enum Storage {
    Mapped(Mmap),
    Static(&'static [u8]),
    Owned(Vec<u8>),
}

impl Storage {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Static(bytes) => bytes,
            Self::Owned(bytes) => bytes,
        }
    }
}

/// Every tensor of a checkpoint.
pub struct Weights {
    file: String,
    storage: Arc<Storage>,
    metadata: Metadata,
    data_start: usize,
    identity: String,
}

impl Weights {
    /// Maps a safetensors file.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let name = path.display().to_string();
        let unreadable = |cause| Error::unreadable(path, cause);
        let file = std::fs::File::open(path).map_err(unreadable)?;
        // SAFETY: checkpoints are replaced by renaming and never written in place.
        let map = unsafe { Mmap::map(&file) }.map_err(unreadable)?;
        let modified = file.metadata().and_then(|metadata| metadata.modified()).map_err(unreadable)?;
        let place = path.canonicalize().map_err(unreadable)?;
        Self::new(name, Storage::Mapped(map), format!("{place:?} {modified:?}").as_bytes())
    }

    /// Reads a safetensors file that is built into the binary.
    pub fn from_static(name: &str, bytes: &'static [u8]) -> Result<Self, Error> {
        Self::new(name.to_owned(), Storage::Static(bytes), bytes)
    }

    /// Reads a safetensors file that is held in memory.
    pub fn from_bytes(name: &str, bytes: Vec<u8>) -> Result<Self, Error> {
        let digest = Sha256::digest(&bytes);
        Self::new(name.to_owned(), Storage::Owned(bytes), &digest)
    }

    fn new(file: String, storage: Storage, origin: &[u8]) -> Result<Self, Error> {
        let bytes = storage.bytes();
        Error::refuse_pointer(&file, bytes)?;
        let (header_len, metadata) = SafeTensors::read_metadata(bytes).map_err(|error| Error::Invalid {
            file: file.clone(),
            reason: format!("it is cut off or not a safetensors file ({error})"),
        })?;
        let data_start = size_of::<u64>() + header_len;
        // The samples catch a file that was replaced by one with the same time and size.
        let mut digest = Sha256::new_with_prefix(origin).chain_update(&bytes[..data_start]);
        for part in bytes.chunks(bytes.len().div_ceil(32)) {
            digest.update(&part[part.len().saturating_sub(1024)..]);
        }
        let identity = hex(&digest.finalize()[..16]);
        Ok(Self { file, storage: Arc::new(storage), metadata, data_start, identity })
    }

    /// A name that changes when the weights do, found without reading them all.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// The tensor `name`, which must hold floats and have `shape`.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Weight, Error> {
        let fault =
            |reason: String| Error::Tensor { file: self.file.clone(), tensor: name.to_owned(), reason };
        let info = self.metadata.info(name).ok_or_else(|| fault("is missing".into()))?;
        if info.shape != shape {
            return Err(fault(format!(
                "has shape {:?}, where the configuration implies {shape:?}",
                info.shape
            )));
        }
        if !matches!(info.dtype, Dtype::F16 | Dtype::BF16 | Dtype::F32) {
            return Err(fault(format!("is {}, not F16, BF16 or F32", info.dtype)));
        }
        let (start, end) = info.data_offsets;
        Ok(Weight {
            name: name.to_owned(),
            shape: info.shape.clone(),
            dtype: info.dtype,
            storage: Arc::clone(&self.storage),
            range: self.data_start + start..self.data_start + end,
        })
    }

    /// Fails if the name of any tensor starts with `prefix`.
    pub(super) fn refuse_prefix(&self, prefix: &str) -> Result<(), Error> {
        self.names().into_iter().find(|name| name.starts_with(prefix)).map_or(Ok(()), |tensor| {
            let reason = "belongs to a layer that the configuration lacks".into();
            Err(Error::Tensor { file: self.file.clone(), tensor, reason })
        })
    }

    /// The tensor `name`, which must hold floats, whatever its shape.
    pub fn any(&self, name: &str) -> Result<Weight, Error> {
        self.get(name, self.metadata.info(name).map_or(&[], |info| &info.shape))
    }

    /// The names of all tensors.
    pub fn names(&self) -> Vec<String> {
        self.metadata.offset_keys()
    }
}

/// One tensor, still in its file. Cloning copies none of its values.
#[derive(Clone)]
pub struct Weight {
    name: String,
    shape: Vec<usize>,
    dtype: Dtype,
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Weight {
    /// The tensor's name in the checkpoint.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The tensor's dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn bytes(&self) -> &[u8] {
        &self.storage.bytes()[self.range.clone()]
    }

    /// Widens the values from flat index `start` on, as many as fill `out`.
    pub fn read(&self, start: usize, out: &mut [f32]) {
        let size = self.dtype.bitsize() / 8;
        let bytes = &self.bytes()[start * size..][..out.len() * size];
        // Copied first, because a safetensors file promises no alignment.
        match self.dtype {
            Dtype::F16 => bytemuck::pod_collect_to_vec::<u8, f16>(bytes).convert_to_f32_slice(out),
            Dtype::BF16 => bytemuck::pod_collect_to_vec::<u8, bf16>(bytes).convert_to_f32_slice(out),
            _ => bytemuck::cast_slice_mut(out).copy_from_slice(bytes),
        }
    }

    /// All values, widened.
    pub fn to_vec(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.shape.iter().product()];
        self.read(0, &mut values);
        values
    }

    /// A copy on `device`, in the precision that it is stored in.
    pub fn to_tensor(&self, device: &candle_core::Device) -> candle_core::Result<candle_core::Tensor> {
        candle_core::Tensor::from_raw_buffer(self.bytes(), self.dtype.try_into()?, &self.shape, device)
    }

    /// Gives back the memory that reading this tensor took. It can still be read again.
    pub fn release(&self) {
        if let Storage::Mapped(map) = &*self.storage {
            release(map, self.range.clone());
        }
    }
}

/// Gives back the resident pages of `range` in a read-only mapping of a file.
#[cfg_attr(not(unix), expect(unused_variables))]
pub(crate) fn release(map: &Mmap, range: Range<usize>) {
    // SAFETY: dropped pages come back from the file unchanged. Failure only leaves them resident.
    #[cfg(unix)]
    let _ =
        unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len()) };
}
