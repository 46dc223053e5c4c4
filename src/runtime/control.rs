//! The control thread's runtime, which also owns the blocking threads.

use std::sync::{OnceLock, mpsc};
use std::{io, thread};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

use super::{machine, remote};

/// Each core keeps a few blocking threads busy at most, so its checkpoint never queues behind
/// another core's reads.
const BLOCKING_THREADS_PER_CORE: usize = 8;

pub struct Control(Runtime);

impl Control {
    /// Makes the calling thread the control thread. It and the blocking threads run on `cpus`.
    pub fn new(cpus: Vec<usize>, cores: usize) -> io::Result<Self> {
        machine::confine_thread(&cpus)?;
        Builder::new_current_thread()
            .enable_all()
            .thread_name("blocking")
            .max_blocking_threads(BLOCKING_THREADS_PER_CORE * (cores + 1))
            // A thread that a core starts would inherit that core's CPU.
            .on_thread_start(move || machine::confine_thread(&cpus).expect("it worked before"))
            .build()
            .map(Self)
    }

    pub fn run<F: Future>(&self, main: F) -> F::Output {
        self.0.block_on(main)
    }

    pub(super) fn handle(&self) -> Handle {
        self.0.handle().clone()
    }
}

/// Runs `job` off the current core.
pub async fn blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    match remote(tokio::task::spawn_blocking(job)).await {
        Ok(result) => result,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}

type IdleJobs = mpsc::Sender<Box<dyn FnOnce() + Send>>;

/// Runs `job` on the one thread that gives way to every other.
pub(super) async fn when_idle<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    static JOBS: OnceLock<IdleJobs> = OnceLock::new();
    let jobs = match JOBS.get() {
        Some(jobs) => jobs,
        // Started by a blocking thread, it inherits the housekeeping CPUs.
        None => blocking(|| JOBS.get_or_init(start_idle_thread)).await,
    };
    let (answer, result) = oneshot::channel();
    drop(jobs.send(Box::new(move || drop(answer.send(job())))));
    remote(result).await.expect("no idle job has panicked")
}

#[allow(unsafe_code)]
fn start_idle_thread() -> IdleJobs {
    let (jobs, queue): (IdleJobs, _) = mpsc::channel();
    let serve = move || {
        let parameters = libc::sched_param { sched_priority: 0 };
        // SAFETY: the kernel only reads the parameters, and only during the call.
        if unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &parameters) } != 0 {
            let error = io::Error::last_os_error();
            tracing::warn!("compaction runs at the usual CPU priority: {error}");
        }
        queue.into_iter().for_each(|job| job());
    };
    let thread = thread::Builder::new().name("idle".into());
    thread.spawn(serve).expect("the process may start a thread");
    jobs
}
