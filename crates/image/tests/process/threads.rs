use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use stillpoint_image::Mode;

use crate::job::{Job, run};
use crate::subject::{Options, stop_during};

#[test]
fn busy_threads_resume_again_and_again() {
    let job = Job::new();
    let resumes = job.run(|| {
        thread_local!(static OWN: Cell<u64> = const { Cell::new(0) });
        let (total, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
        let count = || {
            let mut on_heap = vec![0];
            while !is_over.load(Ordering::Relaxed) {
                on_heap = vec![on_heap[0] + 1; 100];
                OWN.set(OWN.get() + 1);
                total.fetch_add(1, Ordering::Relaxed);
            }
            assert_eq!(on_heap[99], OWN.get());
            OWN.get()
        };
        let sum: u64 = thread::scope(|scope| {
            let workers = [(); 3].map(|()| scope.spawn(count));
            for mode in [Mode::Foreground, Mode::Background].repeat(10) {
                let (process, before) = (std::process::id(), total.load(Ordering::Relaxed));
                Options { mode, ..Options::default() }.stop();
                assert_ne!(std::process::id(), process);
                while total.load(Ordering::Relaxed) < before + 1000 {
                    thread::yield_now();
                }
            }
            is_over.store(true, Ordering::Relaxed);
            workers.map(|worker| worker.join().unwrap()).iter().sum()
        });
        assert_eq!(sum, total.into_inner());
    });
    assert_eq!(resumes, 20);
    assert!(job.report(20).lost_in_background.is_some() && job.report(19).lost_in_background.is_none());
    assert!(job.report(20).bytes_written < job.report(2).bytes_written + (256 << 10));
    job.verify(20).unwrap();
}

#[test]
fn threads_start_and_exit_at_the_checkpoint() {
    run(10, || {
        stop_during(10, |is_over| {
            while !is_over() {
                let threads = [1, 2, 3].map(|number| thread::spawn(move || 2 * number));
                assert_eq!(threads.map(|thread| thread.join().unwrap()), [2, 4, 6]);
            }
        });
    });
}
