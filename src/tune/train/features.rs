//! The frozen encoder's output for every row, computed once. It is kept on disk in half precision,
//! so that memory does not grow with the data.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use half::{f16, slice::HalfFloatSliceExt, vec::HalfFloatVecExt};

use crate::{
    model::{Forward, Row},
    tune::{Error, Progress, Result},
};

/// The most rows and tokens that are encoded, or trained on, at once. A longer row goes alone.
const BATCH_ROWS: usize = 16;
const BATCH_TOKENS: usize = 2048;

/// Rows and their encodings.
pub struct Features {
    pub rows: Vec<Row>,
    pub width: usize,
    /// Where each row starts in the file.
    offsets: Vec<u64>,
    /// It has no name, so it goes with the process however that ends.
    file: File,
    folder: PathBuf,
}

impl Features {
    /// Encodes `rows` into a scratch file in `folder`.
    pub fn encode(
        model: &mut dyn Forward,
        width: usize,
        rows: Vec<Row>,
        folder: &Path,
        progress: &dyn Progress,
    ) -> Result<Self> {
        progress.begin("encoding", rows.len());
        let file = tempfile::tempfile_in(folder).map_err(Error::file(folder))?;
        let after = |end: &mut u64, row: &Row| {
            Some(std::mem::replace(end, *end + (row.ids.len() * width * size_of::<f16>()) as u64))
        };
        let offsets = rows.iter().scan(0, after).collect();
        let features = Self { rows, width, offsets, file, folder: folder.into() };
        for batch in features.batches(&Vec::from_iter(0..features.rows.len())) {
            let encoded = model.encode(&features.rows[batch[0]..][..batch.len()])?;
            let halves = Vec::<f16>::from_f32_slice(&encoded);
            if !halves.iter().all(|value| value.is_finite()) {
                return Err(Error::Setting("the encoder gave a number that is not finite".into()));
            }
            (&features.file).write_all(bytemuck::cast_slice(&halves)).map_err(Error::file(folder))?;
            progress.advance(batch.len());
        }
        Ok(features)
    }

    /// Splits the row numbers `indices` into batches, in order.
    pub fn batches<'a>(&self, mut indices: &'a [usize]) -> Vec<&'a [usize]> {
        let mut batches = Vec::new();
        while !indices.is_empty() {
            let mut tokens = 0;
            let fits = |index: &&usize| {
                tokens += self.rows[**index].ids.len();
                tokens <= BATCH_TOKENS
            };
            let (batch, rest) =
                indices.split_at(indices.iter().take(BATCH_ROWS).take_while(fits).count().max(1));
            batches.push(batch);
            indices = rest;
        }
        batches
    }

    /// `[tokens, width]` of the row `index`.
    pub fn read(&self, index: usize) -> Result<Vec<f32>> {
        let (mut file, mut halves) = (&self.file, vec![f16::ZERO; self.rows[index].ids.len() * self.width]);
        (file.seek(SeekFrom::Start(self.offsets[index])))
            .and_then(|_| file.read_exact(bytemuck::cast_slice_mut(&mut halves)))
            .map_err(Error::file(&self.folder))?;
        Ok(halves.to_f32_vec())
    }
}
