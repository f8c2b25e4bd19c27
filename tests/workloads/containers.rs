// Keeps the standard library and the allocator busy, in two threads.
use std::collections::{BTreeMap, HashMap};

fn work() -> usize {
    let mut total = 0;
    for _ in 0..12 {
        let mut table: HashMap<String, BTreeMap<u64, String>> = HashMap::new();
        for i in 0..20_000u64 {
            let key = format!("{:.2}", (i * 7919 % 1000) as f64 * 0.5);
            table.entry(key).or_default().insert(i * 31 % 97, i.to_string());
        }
        let mut keys: Vec<_> = table.keys().cloned().collect();
        keys.sort();
        total += keys.len();
    }
    total
}

fn main() {
    let other = std::thread::spawn(work);
    assert_eq!(work(), other.join().unwrap());
}
