use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::join_all};
use pollster::block_on;

use crate::{
    engine::pool::Pool,
    protocol::{Error, ErrorKind},
};

/// A pool of names, and the names that it set out to load. Holding their lock holds up loading.
fn pool(capacity: usize) -> (Arc<Pool<String>>, Arc<Mutex<Vec<String>>>) {
    let loads = Arc::new(Mutex::new(Vec::new()));
    let log = loads.clone();
    let loader = move |name: &str, make_room: &dyn Fn()| {
        log.lock().unwrap().push(name.to_owned());
        assert_ne!(name, "panics");
        if name == "missing" {
            return Err(Error::new(ErrorKind::Unavailable, "no such file"));
        }
        make_room();
        Ok(name.to_owned())
    };
    (Arc::new(Pool::new(capacity, Box::new(loader))), loads)
}

fn kept(pool: &Pool<String>) -> String {
    pool.kept().iter().map(|name| name.as_str()).collect()
}

fn visit(pool: &Arc<Pool<String>>, names: &str) {
    names.split(' ').for_each(|name| drop(block_on(pool.get(name)).unwrap()));
}

#[test]
fn one_load_serves_all_who_wait_even_if_the_first_leaves_and_holds_up_no_other() {
    let (pool, loads) = pool(2);
    visit(&pool, "a");
    let held = loads.lock().unwrap();
    assert!(pool.get("b").now_or_never().is_none());
    let mut waiting = Box::pin(join_all((0..20).map(|_| pool.get("b"))));
    assert!(waiting.as_mut().now_or_never().is_none());
    assert!(pool.get("a").now_or_never().is_some());
    drop(held);
    assert!(block_on(waiting).iter().all(|loaded| **loaded.as_ref().unwrap() == "b"));
    assert_eq!(*loads.lock().unwrap(), ["a", "b"]);
}

#[test]
fn the_least_recently_used_goes_first() {
    let (pool, loads) = pool(2);
    visit(&pool, "a b a c a b");
    assert_eq!((kept(&pool), loads.lock().unwrap().concat()), ("ab".into(), "abcb".into()));
    pool.reserve(3);
    visit(&pool, "c");
    assert_eq!(kept(&pool), "abc");
}

#[test]
fn a_checkpoint_in_use_goes_last_and_is_never_loaded_twice() {
    let (pool, loads) = pool(2);
    let a = block_on(pool.get("a")).unwrap();
    visit(&pool, "b");
    let _c = block_on(pool.get("c")).unwrap();
    assert_eq!(kept(&pool), "ac");
    visit(&pool, "b");
    assert_eq!(kept(&pool), "cb");
    assert!(Arc::ptr_eq(&a, &block_on(pool.get("a")).unwrap()));
    assert_eq!(loads.lock().unwrap().concat(), "abcb");
}

#[test]
fn a_failed_load_unloads_nothing_and_is_tried_again() {
    let (pool, loads) = pool(1);
    visit(&pool, "a");
    for name in ["missing", "missing", "panics"] {
        assert_eq!(block_on(pool.get(name)).unwrap_err().kind, ErrorKind::Unavailable);
    }
    assert_eq!((kept(&pool), loads.lock().unwrap().len()), ("a".into(), 4));
}

#[test]
fn idleness_unloads_everything_but_not_during_a_request() {
    let ((pool, _), hour) = (pool(2), Duration::from_secs(3600));
    visit(&pool, "a b");
    assert!(pool.unload_if_idle(hour, Instant::now() + hour / 2) <= hour / 2);
    let in_use = block_on(pool.get("a")).unwrap();
    pool.unload_if_idle(hour, Instant::now() + hour);
    assert_eq!(kept(&pool), "ba");
    drop(in_use);
    pool.unload_if_idle(hour, Instant::now() + hour);
    assert_eq!(kept(&pool), "");
}
