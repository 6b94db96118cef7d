//! Token rows, packed end to end with no padding.

use std::ops::Range;

/// One question about one state, as tokens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Row {
    /// The token ids, CLS first.
    pub ids: Vec<u32>,
    /// The index of each option's mask token, ascending.
    pub markers: Vec<u32>,
    /// The question's type index: 0 choice, 1 score, 2 noul.
    pub kind: u8,
    /// Under the parallel option layout, the index of the SEP that follows the options, before
    /// the row was cut to length. `None` under the sequential layout.
    pub spans_end: Option<u32>,
}

impl Row {
    /// The smallest row that any model can read, for seeing whether a device works.
    pub fn least() -> Self {
        Self { ids: vec![0; 2], markers: vec![1], kind: 0, spans_end: None }
    }
}

/// Rows packed for one forward pass. The first four vectors have an entry for each token.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// Token ids.
    pub ids: Vec<u32>,
    /// The position that rotary embedding and the sliding window use.
    pub positions: Vec<u32>,
    /// 0, or under the parallel layout the number (from 1) of the option that the token belongs
    /// to. In the encoder, tokens of different options do not see each other.
    pub options: Vec<u32>,
    /// The type index of the token's question.
    pub kinds: Vec<u32>,
    /// The tokens whose outputs are needed: each row's CLS, then its markers.
    pub picks: Vec<u32>,
    /// Where each row lies.
    pub rows: Vec<Extent>,
    /// The pass skips the head's layers and picks every token, so no recording of the usual
    /// network can stand in for it.
    pub encoder_only: bool,
}

/// Where one row lies in a [`Batch`].
#[derive(Clone, Debug)]
pub struct Extent {
    /// Its tokens.
    pub tokens: Range<usize>,
    /// Its entries in [`Batch::picks`].
    pub picks: Range<usize>,
    /// Its markers, as tokens of the batch.
    pub markers: Vec<usize>,
    /// The most that a token's index in the row exceeds its position. It is 0 exactly when
    /// positions are plain indices and no option is hidden from another.
    pub slack: usize,
}

impl Extent {
    /// The tokens that hold every key that the `queries` of this row can see through `window`.
    pub fn keys(&self, queries: Range<usize>, window: Option<usize>) -> Range<usize> {
        let Some(window) = window else { return self.tokens.clone() };
        let reach = window + self.slack;
        queries.start.saturating_sub(reach).max(self.tokens.start)..(queries.end + reach).min(self.tokens.end)
    }
}

impl Batch {
    /// Packs `rows`, in order.
    pub fn pack(rows: &[Row]) -> Self {
        let mut batch = Self::default();
        for row in rows {
            batch.push(row);
        }
        batch
    }

    /// The same rows with every token picked, for a pass that ends after the encoder.
    pub(crate) fn for_encoder(mut self) -> Self {
        self.picks = (0..self.ids.len() as u32).collect();
        self.rows.iter_mut().for_each(|row| row.picks = row.tokens.clone());
        Self { encoder_only: true, ..self }
    }

    /// Whether, in the encoder, token `query` attends to token `key` of the same row.
    pub fn sees(&self, query: usize, key: usize, window: Option<usize>) -> bool {
        let (ours, theirs) = (self.options[query], self.options[key]);
        let distance = self.positions[query].abs_diff(self.positions[key]) as usize;
        (ours == 0 || theirs == 0 || ours == theirs) && window.is_none_or(|window| distance <= window)
    }

    fn push(&mut self, row: &Row) {
        let (start, first_pick) = (self.ids.len(), self.picks.len());
        let bounds: Vec<u32> = row.spans_end.map_or(Vec::new(), |end| [&row.markers[..], &[end]].concat());
        let longest = bounds.windows(2).map(|span| span[1] - span[0]).max().unwrap_or(0);
        let mut slack = 0;
        for index in 0..row.ids.len() as u32 {
            let (position, option) = match bounds.partition_point(|&bound| bound <= index) {
                0 => (index, 0),
                passed if passed < bounds.len() => (bounds[0] + index - bounds[passed - 1], passed as u32),
                passed => (bounds[0] + longest + index - bounds[passed - 1], 0),
            };
            self.positions.push(position);
            self.options.push(option);
            slack = slack.max((index - position) as usize);
        }
        self.ids.extend(&row.ids);
        self.kinds.resize(self.ids.len(), row.kind.into());
        self.picks.extend([0].iter().chain(&row.markers).map(|index| start as u32 + index));
        let markers = row.markers.iter().map(|&index| start + index as usize).collect();
        self.rows.push(Extent {
            tokens: start..self.ids.len(),
            picks: first_pick..self.picks.len(),
            markers,
            slack,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parallel_options_share_their_first_position_and_do_not_see_each_other() {
        let plain = Row { ids: vec![7; 3], markers: vec![1], kind: 2, spans_end: None };
        let parallel = Row { ids: vec![7; 9], markers: vec![2, 5], kind: 0, spans_end: Some(7) };
        let batch = Batch::pack(&[plain, parallel]);
        assert_eq!(batch.positions, [0, 1, 2, 0, 1, 2, 3, 4, 2, 3, 5, 6]);
        assert_eq!(batch.picks, [0, 1, 3, 5, 8]);
        assert_eq!((batch.rows[0].slack, batch.rows[1].slack), (0, 3));
        assert!(batch.sees(5, 7, None) && batch.sees(5, 10, None) && !batch.sees(5, 8, None));
        assert!(batch.sees(9, 10, Some(2)) && !batch.sees(8, 10, Some(2)));
    }
}
