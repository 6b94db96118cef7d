//! The model thread. It runs one pass at a time, and sleeps when there is none.
//!
//! Rows arrive tokenized, and making a pass of them is only copying. So each pass is chosen at the
//! last moment, when it can include a request that has only just come.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use super::{
    lock,
    pool::Pool,
    queue::{Next, Queue, Waiting},
    resident::Resident,
};
use crate::{
    backend,
    model::{Logits, Row},
    protocol::{Error, ErrorKind},
};

pub fn spawn(
    queue: Arc<Queue>,
    pool: Arc<Pool<Resident>>,
    idle_unload: Option<Duration>,
) -> Result<JoinHandle<()>, Error> {
    let idle_unload = idle_unload.filter(|limit| !limit.is_zero());
    let work = move || {
        loop {
            let patience =
                idle_unload.map_or(Duration::MAX, |limit| pool.unload_if_idle(limit, Instant::now()));
            match queue.next(patience) {
                Next::Run(resident, pass) => run(&queue, &resident, pass),
                Next::Idle => {}
                Next::Stop => return,
            }
        }
    };
    std::thread::Builder::new().name("layad-model".into()).spawn(work).map_err(Error::internal)
}

fn run(queue: &Queue, resident: &Resident, mut pass: Vec<Waiting>) {
    pass.retain(|row| {
        let Some(logits) = queue.recall(row.key) else { return true };
        queue.record(|stats| stats.cache_hits += 1);
        queue.deliver(row, Ok(logits));
        false
    });
    let Err(error) = attempt(queue, resident, &pass) else { return };

    // One request's row may be the cause, or the size of the pass: each gets a try on its own.
    pass.sort_by_key(|row| row.job);
    for own in pass.chunk_by(|a, b| a.job == b.job) {
        let outcome =
            if own.len() == pass.len() { Err(error.clone()) } else { attempt(queue, resident, own) };
        if let Err(error) = outcome {
            queue.deliver(&own[0], Err(error));
        }
    }
}

/// Runs `pass` and delivers its logits, or delivers nothing.
fn attempt(queue: &Queue, resident: &Resident, pass: &[Waiting]) -> Result<(), Error> {
    let (mut rows, mut seen) = (Vec::new(), HashMap::new());
    let mut place = |row: &Waiting| {
        let place = row.key.map_or(rows.len(), |key| *seen.entry(key).or_insert(rows.len()));
        if place == rows.len() {
            rows.push(row.draft.build());
        }
        place
    };
    let places: Vec<usize> = pass.iter().map(&mut place).collect();
    if rows.is_empty() {
        return Ok(());
    }
    let start = Instant::now();
    let logits = forward(resident, &rows).inspect_err(|_| {
        let is_lost = matches!(run_model(resident, &[Row::least()]), Ok(Err(backend::Error::Device(_))));
        queue.record(|stats| stats.is_device_lost = is_lost);
    })?;
    queue.record(|stats| {
        stats.is_device_lost = false;
        stats.passes += 1;
        stats.forward_time += start.elapsed();
        stats.rows += rows.len() as u64;
        stats.tokens += rows.iter().map(|row| row.ids.len() as u64).sum::<u64>();
        stats.cache_hits += (pass.len() - rows.len()) as u64;
    });
    for (row, place) in pass.iter().zip(places) {
        queue.remember(row.key, &logits[place]);
        queue.deliver(row, Ok(logits[place].clone()));
    }
    Ok(())
}

fn run_model(resident: &Resident, rows: &[Row]) -> std::thread::Result<backend::Result<Vec<Logits>>> {
    catch_unwind(AssertUnwindSafe(|| lock(&resident.model).forward(rows)))
}

fn forward(resident: &Resident, rows: &[Row]) -> Result<Vec<Arc<Logits>>, Error> {
    let failed =
        |cause: &str| Error::internal(format!("inference failed on {}: {cause}", resident.about.name));
    let logits =
        run_model(resident, rows).map_err(|_| failed("it panicked"))?.map_err(|error| match error {
            // Clients then send less, where they would retry a 5xx in vain.
            backend::Error::OutOfMemory(text) => Error::new(ErrorKind::RowTooLong, text),
            error => failed(&error.to_string()),
        })?;
    let fits =
        |(logits, row): (&Logits, &Row)| logits.options.len() == row.markers.len() && !logits.act.is_empty();
    if logits.len() != rows.len() || !logits.iter().zip(rows).all(fits) {
        return Err(failed("it gave the wrong number of logits"));
    }
    // Within this bound, dividing by a temperature cannot overflow either.
    let is_usable = |logit: &f32| logit.abs() < f32::MAX / 4.0;
    if !logits.iter().all(|logits| logits.options.iter().chain(&logits.act).all(is_usable)) {
        return Err(failed("it gave a number that is not finite"));
    }
    Ok(logits.into_iter().map(Arc::new).collect())
}
