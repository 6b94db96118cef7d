//! Which rows make the next forward pass. No tensors, clock, threads or I/O.
//!
//! This is fair queueing by tokens. Imagine the model working on every job at once, at equal speed:
//! rows run in the order in which they would finish there. So a short job overtakes a huge one at
//! once, and the huge one keeps advancing however many short ones follow.

use std::collections::VecDeque;

/// The model that a job's rows are for, and the size of its passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub model: u64,
    /// A pass with this many tokens takes no more rows.
    enough: usize,
    /// A pass has no more tokens than this, unless it is a single row.
    most: usize,
}

impl Target {
    /// For a `model` that is at full speed from `preferred` tokens a pass, and may take `limit`.
    pub fn new(model: u64, preferred: usize, limit: usize) -> Self {
        // The slack keeps a request just over the preferred size from leaving a sliver of a pass.
        Self { model, enough: preferred.min(limit), most: preferred.saturating_add(preferred / 2).min(limit) }
    }
}

/// Jobs that have rows of type `R` waiting.
pub struct Scheduler<R> {
    jobs: Vec<Job<R>>,
    /// The tokens that a job present all along would have had from the imagined model.
    now: f64,
    last_pass_was_long: bool,
}

struct Job<R> {
    id: u64,
    target: Target,
    /// Never empty. Each row comes with its tokens.
    rows: VecDeque<(usize, R)>,
    /// When the imagined model starts on the first of them.
    start: f64,
}

impl<R> Job<R> {
    fn next_tokens(&self) -> usize {
        self.rows[0].0
    }

    fn finish(&self) -> f64 {
        self.start + self.next_tokens() as f64
    }

    fn is_long(&self) -> bool {
        self.next_tokens() > self.target.most
    }
}

impl<R> Default for Scheduler<R> {
    fn default() -> Self {
        Self { jobs: Vec::new(), now: 0.0, last_pass_was_long: false }
    }
}

impl<R> Scheduler<R> {
    /// Adds a job. Its rows, each with its tokens, will run in this order.
    pub fn add(&mut self, id: u64, target: Target, rows: VecDeque<(usize, R)>) {
        if !rows.is_empty() {
            self.jobs.push(Job { id, target, rows, start: self.now });
        }
    }

    /// Withdraws a job, and returns the rows that had not been taken.
    pub fn remove(&mut self, id: u64) -> VecDeque<(usize, R)> {
        let index = self.jobs.iter().position(|job| job.id == id);
        index.map(|index| self.jobs.remove(index).rows).unwrap_or_default()
    }

    /// Takes the rows of the next pass, all for one model. Empty if none waits.
    pub fn next_pass(&mut self) -> Vec<R> {
        // Several long rows can fall due together. Short ones then go between them.
        let short = self.last_pass_was_long.then(|| self.earliest(|job| !job.is_long())).flatten();
        let Some(mut index) = short.or_else(|| self.earliest(|_| true)) else { return Vec::new() };
        self.last_pass_was_long = self.jobs[index].is_long();

        let (target, mut pass, mut tokens) = (self.jobs[index].target, Vec::new(), 0);
        loop {
            tokens += self.jobs[index].next_tokens();
            pass.push(self.take(index));
            match self.earliest(|job| job.target == target && !job.is_long()) {
                Some(next)
                    if tokens < target.enough && tokens + self.jobs[next].next_tokens() <= target.most =>
                {
                    index = next;
                }
                _ => return pass,
            }
        }
    }

    /// The `eligible` job whose next row is due first; the oldest on a tie.
    fn earliest(&self, eligible: impl Fn(&Job<R>) -> bool) -> Option<usize> {
        let jobs = self.jobs.iter().enumerate().filter(|(_, job)| eligible(job));
        jobs.min_by(|(_, a), (_, b)| a.finish().total_cmp(&b.finish())).map(|(index, _)| index)
    }

    fn take(&mut self, index: usize) -> R {
        let sharers = self.jobs.len() as f64;
        let job = &mut self.jobs[index];
        let (tokens, row) = job.rows.pop_front().expect("a job has a row waiting");
        self.now += tokens as f64 / sharers;
        // A job that was served late banks no credit, or it could later hold up a short one twice.
        job.start = self.now.max(job.start + tokens as f64);
        if job.rows.is_empty() {
            self.jobs.remove(index);
        }
        row
    }
}
