//! Threads that unwind a panic through destructors.
use std::{collections::BTreeMap, panic, thread};

struct Noisy(u32);

impl Drop for Noisy {
    fn drop(&mut self) {
        println!("dropped {}", self.0);
    }
}

fn descend(depth: u32) -> u32 {
    let _guard = Noisy(depth);
    if depth == 0 {
        panic!("bottom");
    }
    descend(depth - 1) + 1
}

fn main() {
    panic::set_hook(Box::new(|_| println!("panicked")));
    let mut results = BTreeMap::new();
    for depth in 0..4 {
        let outcome = thread::spawn(move || descend(depth)).join();
        results.insert(depth, outcome.map_err(|cause| *cause.downcast::<&str>().unwrap()));
    }
    println!("{results:?} {:.3}", 2f64.sqrt());
}
