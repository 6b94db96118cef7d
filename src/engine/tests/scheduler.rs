use proptest::{collection::vec, prelude::*};

use crate::{
    engine::scheduler::{Scheduler, Target},
    protocol::tests::seeded,
};

/// A row's job, place in it, and tokens.
type Rows = Scheduler<(u64, usize, usize)>;

const PREFERRED: usize = 512;

fn add(scheduler: &mut Rows, job: u64, model: u64, lengths: &[usize]) {
    let rows = lengths.iter().enumerate().map(|(index, &tokens)| (tokens, (job, index, tokens)));
    scheduler.add(job, Target::new(model, PREFERRED, usize::MAX), rows.collect());
}

/// The tokens of each pass until a new job of `lengths` has run.
fn wait(scheduler: &mut Rows, job: u64, model: u64, lengths: &[usize]) -> Vec<usize> {
    add(scheduler, job, model, lengths);
    let (mut passes, mut left) = (Vec::new(), lengths.len());
    while left > 0 {
        let pass = scheduler.next_pass();
        left -= pass.iter().filter(|row| row.0 == job).count();
        passes.push(pass.iter().map(|row| row.2).sum());
    }
    passes
}

#[test]
fn short_requests_share_a_pass_and_one_just_over_the_size_is_not_split() {
    let mut scheduler = Rows::default();
    (0..7).for_each(|job| add(&mut scheduler, job, 0, &[100]));
    assert_eq!([0; 3].map(|_| scheduler.next_pass().len()), [6, 1, 0]);
    assert_eq!(wait(&mut scheduler, 7, 0, &[200, 200, 200]), [600]);
}

#[test]
fn behind_a_thousand_questions_a_short_request_takes_under_five_rows_of_512() {
    for (row_tokens, model) in [(30, 0), (250, 0), (512, 0), (512, 1)] {
        let mut scheduler = Rows::default();
        add(&mut scheduler, 0, model, &[row_tokens; 1000]);
        for job in 1..20 {
            let in_progress: usize = scheduler.next_pass().iter().map(|row| row.2).sum();
            let waited: usize = wait(&mut scheduler, job, 0, &[120, 100, 90]).iter().sum();
            assert!(in_progress + waited <= 5 * 512, "{in_progress} + {waited} behind rows of {row_tokens}");
        }
    }
}

#[test]
fn a_short_request_waits_for_no_long_row_but_the_one_in_progress() {
    for long_jobs in [1, 2, 10] {
        let mut scheduler = Rows::default();
        (0..long_jobs).for_each(|job| add(&mut scheduler, job, 0, &[8192; 50]));
        for job in 100..140 {
            assert_eq!(scheduler.next_pass()[0].2, 8192);
            assert_eq!(wait(&mut scheduler, job, 0, &[100, 100]), [200]);
        }
    }
}

#[test]
fn a_stream_of_short_requests_does_not_starve_a_long_one() {
    let mut scheduler = Rows::default();
    add(&mut scheduler, 0, 0, &[8192; 100]);
    let passes: Vec<usize> = (1..1000).flat_map(|job| wait(&mut scheduler, job, 0, &[100])).collect();
    let long: usize = passes.iter().filter(|&&tokens| tokens == 8192).sum();
    let share = long as f64 / passes.iter().sum::<usize>() as f64;
    assert!((0.3..0.6).contains(&share), "{share}");
}

#[test]
fn the_limit_on_a_pass_splits_work_and_never_refuses_it() {
    let mut scheduler = Rows::default();
    let rows = [40, 40, 40, 300].map(|tokens| (tokens, (0, 0, tokens)));
    scheduler.add(0, Target::new(0, PREFERRED, 100), rows.into());
    assert_eq!([0; 4].map(|_| scheduler.next_pass().len()), [2, 1, 1, 0]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_row_runs_once_in_order_unless_its_job_is_withdrawn(
        jobs in vec((0..2u64, vec(1..1200usize, 0..8), 0..3usize, any::<bool>()), 1..12),
    ) {
        let (mut scheduler, mut passes, mut withdrawn) = (Rows::default(), Vec::new(), Vec::new());
        for (job, (model, lengths, passes_after, withdraws)) in (0..).zip(&jobs) {
            add(&mut scheduler, job, *model, lengths);
            passes.extend((0..*passes_after).map(|_| scheduler.next_pass()));
            if *withdraws {
                withdrawn.extend(scheduler.remove(job).into_iter().map(|(_, row)| row));
            }
        }
        passes.extend(std::iter::from_fn(|| Some(scheduler.next_pass()).filter(|pass| !pass.is_empty())));
        for pass in &passes {
            prop_assert!(pass.iter().all(|row| jobs[row.0 as usize].0 == jobs[pass[0].0 as usize].0));
            prop_assert!(pass.len() == 1 || pass.iter().map(|row| row.2).sum::<usize>() <= PREFERRED * 3 / 2);
        }
        for (job, (_, lengths, ..)) in (0..).zip(&jobs) {
            let places = passes.iter().flatten().chain(&withdrawn).filter(|row| row.0 == job).map(|row| row.1);
            prop_assert!(places.eq(0..lengths.len()));
        }
    }
}
