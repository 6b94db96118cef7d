//! Limits under a memory cap, memory over a long run, and the wait behind a huge request.

use serde_json::json;

use crate::{
    client::Client,
    median, start,
    support::{self, many, with},
};

/// A field of the server's `/proc/PID/status`, in megabytes.
#[cfg(target_os = "linux")]
fn megabytes(server: &support::Server, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let kilobytes = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    kilobytes.unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// Caps the address space, which is stricter than a container's cap on the memory in use.
#[cfg(target_os = "linux")]
pub fn limits() {
    let server = start(&[]);
    let cap = libc::rlimit { rlim_cur: 2_000_000_000, rlim_max: 2_000_000_000 };
    // SAFETY: `cap` outlives the call, the old limit is not asked for, and the process is our own child.
    let failed =
        unsafe { libc::prlimit(server.process.id() as i32, libc::RLIMIT_AS, &cap, std::ptr::null_mut()) };
    assert_eq!(failed, 0);
    println!("| Past the limit on | Status | ms | Peak MB so far |\n|---|---|---|---|");
    for limit in support::past_limits() {
        let start = std::time::Instant::now();
        let status = limit.send(&server).status;
        let (milliseconds, peak) = (start.elapsed().as_millis(), megabytes(&server, "VmHWM"));
        println!("| {} | {status} | {milliseconds} | {peak:.0} |", limit.name);
    }
}

#[cfg(target_os = "linux")]
pub fn memory() {
    const CLIENTS: usize = 16;
    const STEP: u64 = 4000;

    let server = &start(&[]);
    println!("| Requests of mixed lengths | Resident MB |\n|---|---|");
    for done in (1..=10).map(|step| step * STEP) {
        std::thread::scope(|scope| {
            for first in (done - STEP..).take(CLIENTS) {
                let mut client = Client::connect(server);
                scope.spawn(move || {
                    for seed in (first..done).step_by(CLIENTS) {
                        client.time(&support::mixed(seed));
                    }
                });
            }
        });
        println!("| {done} | {:.1} |", megabytes(server, "VmRSS"));
    }
}

pub fn fairness() {
    let mut server = start(&["--cache-size", "0"]);
    let mut client = Client::connect(&server);
    let mut times = |request, count| (0..count).map(|_| client.time(request).0).collect::<Vec<_>>();
    let rows = |count| with(many(count, 100), json!({"max_len": 512}));
    let (five_rows, short) = (rows(5), many(1, 4));
    println!("| Request | Median ms | Worst ms |\n|---|---|---|");
    let report = |name, times: Vec<f64>| {
        let worst = times.iter().copied().fold(0.0, f64::max);
        println!("| {name} | {:.1} | {worst:.1} |", median(times));
    };
    report("Five rows of 512 tokens, alone", times(&five_rows, 3));
    report("Short, alone", times(&short, 9));

    let mut neighbour = Client::connect(&server);
    neighbour.send(&rows(1000));
    server.wait_for("the queue to fill", |server| (server.metric("layad_queued_rows") > 0.0).then_some(()));
    report("Short, behind 1,000 rows of 512 tokens", times(&short, 15));
    assert!(server.metric("layad_queued_rows") > 0.0, "the huge request ended too soon to be in the way");
}
