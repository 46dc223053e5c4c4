//! Gives a command a moment to finish cleanly after Ctrl-C or SIGTERM.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, process, thread};

use futures_lite::FutureExt;
use tokio::signal::unix::{SignalKind, signal};

/// A command that is stuck, on its output or in a rebalance, is ended after this long.
const GRACE: Duration = Duration::from_secs(3);
const INTERRUPTED: i32 = 130;

pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn watch() -> io::Result<Self> {
        Self::watch_with_grace(GRACE)
    }

    pub fn watch_with_grace(grace: Duration) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?;
        let (mut interrupt, mut terminate) = {
            let _context = runtime.enter();
            (
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
            )
        };
        let raised = Arc::new(AtomicBool::new(false));
        let watched = Self(raised.clone());
        thread::spawn(move || {
            runtime.block_on(interrupt.recv().or(terminate.recv()));
            raised.store(true, Ordering::Relaxed);
            thread::sleep(grace);
            process::exit(INTERRUPTED);
        });
        Ok(watched)
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
