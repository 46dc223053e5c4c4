//! The control thread's runtime, which also owns the blocking threads.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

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
