//! Checks the lock-free protocols between ranks and threads under every ordering that loom can find for them.
//!
//! The library's own files are compiled here against loom's atomics. Loom reports a lost wake-up as a deadlock, and
//! a slot that is touched out of turn as a data race.
#![allow(dead_code, reason = "the files hold more than their protocols")]

mod sync {
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
    pub type OwnCacheLine<T> = Box<T>;
}

mod gpu {
    pub struct Stream(pub usize);
}

mod os {
    /// Comparing the word and falling asleep are one step, as in the kernel. No sleep ever times out.
    pub mod futex {
        use crate::sync::AtomicU32;
        use loom::sync::{Condvar, Mutex};
        use std::sync::atomic::Ordering::SeqCst;
        use std::time::Duration;

        loom::lazy_static! {
            static ref KERNEL: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
        }

        pub fn boot() {
            drop(KERNEL.0.lock());
        }

        pub fn wake_all(_: &AtomicU32) {
            let _locked = KERNEL.0.lock().unwrap();
            KERNEL.1.notify_all();
        }

        pub fn wait(word: &AtomicU32, expected: u32, _: Duration) {
            let locked = KERNEL.0.lock().unwrap();
            if word.load(SeqCst) == expected {
                drop(KERNEL.1.wait(locked));
            }
        }
    }
}

#[path = "../src/os/doorbell.rs"]
mod doorbell;
#[path = "../src/route/device/early_start.rs"]
mod early_start;
#[path = "../src/route/shm/ring.rs"]
mod ring;
#[path = "../src/matching/signatures.rs"]
mod signatures;

use doorbell::Doorbell;
use early_start::EarlyStart;
use gpu::Stream;
use loom::cell::Cell;
use loom::thread;
use ring::{RingReader, RingWriter};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;
use sync::AtomicU64;

/// Loom's own check of a `Cell` stands in for the compiler's.
struct SharedCell(Cell<u64>);

#[allow(unsafe_code)]
// SAFETY: loom runs one thread at a time, and fails the test if two accesses are not ordered.
unsafe impl Sync for SharedCell {}

#[test]
fn a_ring_hands_each_slot_over_and_back_in_order() {
    const SLOTS: u64 = 2;
    loom::model(|| {
        let slot = || (AtomicU64::new(0), SharedCell(Cell::new(0)));
        let ring = Arc::new(([slot(), slot()], AtomicU64::new(0)));
        let shared = ring.clone();
        let sender = thread::spawn(move || {
            let ((slots, freed), writer) = (&*shared, RingWriter::default());
            for message in 1..=SLOTS + 1 {
                while !writer.has_room(freed, SLOTS) {
                    thread::yield_now();
                }
                let (number, payload) = &slots[(writer.sent() % SLOTS) as usize];
                payload.0.set(message);
                writer.publish(number);
            }
        });
        let ((slots, freed), reader) = (&*ring, RingReader::default());
        for message in 1..=SLOTS + 1 {
            let (number, payload) = &slots[(reader.received() % SLOTS) as usize];
            while !reader.is_filled(number) {
                thread::yield_now();
            }
            assert_eq!(payload.0.get(), message);
            reader.free(freed);
        }
        sender.join().unwrap();
    });
}

fn sleep_until(doorbell: &Doorbell, count: &AtomicU64, wanted: u64) {
    while count.load(Acquire) < wanted {
        doorbell.sleep_unless(Duration::MAX, || count.load(Acquire) >= wanted);
    }
}

fn with_doorbell(sleepers: usize, rings: u64) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        os::futex::boot();
        let shared = Arc::new((Doorbell::default(), AtomicU64::new(0)));
        let sleeper =
            |shared: Arc<(Doorbell, AtomicU64)>| thread::spawn(move || sleep_until(&shared.0, &shared.1, rings));
        let sleepers: Vec<_> = (0..sleepers).map(|_| sleeper(shared.clone())).collect();
        for count in 1..=rings {
            shared.1.store(count, Release);
            shared.0.ring();
        }
        sleepers.into_iter().for_each(|sleeper| sleeper.join().unwrap());
    });
}

#[test]
fn a_sleeper_misses_neither_a_first_ring_nor_a_second() {
    with_doorbell(1, 2);
}

#[test]
fn the_caller_and_the_progress_thread_both_wake() {
    with_doorbell(2, 1);
}

/// Two ranks post different things at once, and at least one must see that.
fn handshake(between: fn()) {
    loom::model(move || {
        let entries = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
        let post = move |entries: &[AtomicU64; 2], rank: usize| {
            let signature = (rank as u64 + 1) << 32;
            signatures::sign(&entries[rank], 1, signature);
            between();
            signatures::agrees(&entries[1 - rank], 1, signature)
        };
        let shared = entries.clone();
        let other = thread::spawn(move || post(&shared, 1));
        let seen = [post(&entries, 0), other.join().unwrap()];
        assert!(seen.contains(&Some(false)) && !seen.contains(&Some(true)), "both would launch");
    });
}

#[test]
fn of_two_ranks_that_differ_at_least_one_sees_it() {
    handshake(signatures::finish_signing);
}

#[test]
#[should_panic(expected = "both would launch")]
fn without_its_fence_the_handshake_would_fail() {
    handshake(|| {});
}

#[test]
fn a_withdrawn_start_is_never_recorded_afterwards_and_the_next_is_recorded_once() {
    loom::model(|| {
        let shared =
            Arc::new((EarlyStart::default(), [true; 2].map(|is_alive| SharedCell(Cell::new(is_alive.into())))));
        let serve = |(start, streams): &(EarlyStart, [SharedCell; 2])| {
            start.serve(|number, Stream(stream)| {
                assert_eq!((number, streams[stream].0.get()), (7 + stream as u64, 1));
                stream
            })
        };
        let (workers, (start, streams)) = (shared.clone(), &*shared);
        let worker = thread::spawn(move || serve(&workers));
        start.request(7, Stream(0));
        while !start.withdraw() {
            thread::yield_now();
        }
        streams[0].0.set(0);
        start.request(8, Stream(1));
        let served = [worker.join().unwrap(), serve(&shared), serve(&shared)];
        assert_eq!(served.iter().filter(|&&stream| stream == Some(1)).count(), 1);
    });
}
