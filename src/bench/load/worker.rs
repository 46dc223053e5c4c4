//! Runs a producer or a reader on a core, and reconnects it after errors that may pass.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::link::Link;
use super::shared::{Shared, Tally, lock};
use crate::client::route::Route;
use crate::client::{Client, ClientError, Result};
use crate::runtime::{self, Alarm};

/// A worker looks at the run's flags and its own timeouts this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub trait Worker: Send + 'static {
    /// What it knows about each of its links.
    type Leg;

    /// Connects to the leaders of its partitions. This blocks.
    fn dial(&mut self, client: &mut Client) -> Result<Vec<Route>>;

    fn attach(&mut self, links: Vec<Link>) -> Result<Vec<Self::Leg>>;

    /// Does all that can be done without waiting.
    fn step(&mut self, legs: &mut [Self::Leg], tally: &Tally) -> Result<Step>;

    /// Takes back what was in flight when an error ended the links.
    fn detach(&mut self, _legs: Vec<Self::Leg>) {}

    /// Changes with every success.
    fn progress(&self) -> u64;
}

pub enum Step {
    Done,
    /// Until a socket is ready.
    Wait,
    /// Until a socket is ready or the time has come.
    WaitUntil(Instant),
}

pub async fn drive<W: Worker>(
    mut worker: W,
    routes: Vec<Route>,
    shared: Arc<Shared>,
    core: usize,
) -> Result<W> {
    let mut routes = Ok(routes);
    let mut first_failure: Option<(Instant, u64)> = None;
    loop {
        let result = match routes {
            Ok(routes) => work(&mut worker, routes, &shared, core).await,
            Err(error) => Err(error),
        };
        let error = match result {
            Err(error) if !shared.aborted.is_raised() => error,
            _ => return Ok(worker),
        };
        // A reader finds out what has become of its offset when it dials.
        if !error.is_retriable() && error.code() != Some(ResponseError::OffsetOutOfRange) {
            return Err(error);
        }
        shared.errors.count(&error);
        first_failure.take_if(|(_, progress)| *progress != worker.progress());
        let (since, _) = first_failure.get_or_insert((Instant::now(), worker.progress()));
        if since.elapsed() > shared.timeout {
            return Err(ClientError::GaveUp {
                timeout: shared.timeout,
                last: error.into(),
            });
        }
        runtime::sleep(RETRY_PAUSE).await;
        let shared = shared.clone();
        (routes, worker) =
            runtime::blocking(move || (worker.dial(&mut lock(&shared.client)), worker)).await;
    }
}

async fn work<W: Worker>(
    worker: &mut W,
    routes: Vec<Route>,
    shared: &Shared,
    core: usize,
) -> Result<()> {
    let links: Vec<_> = routes.into_iter().map(Link::new).collect::<Result<_>>()?;
    poll_fn(|cx| {
        links.iter().for_each(|link| link.listen(cx.waker()));
        Poll::Ready(())
    })
    .await;
    let mut legs = worker.attach(links)?;
    let mut alarm = Alarm::default();
    let result = poll_fn(|cx| {
        if shared.aborted.is_raised() {
            return Poll::Ready(Ok(()));
        }
        let step = worker.step(&mut legs, &shared.tallies[core])?;
        let now = Instant::now();
        let deadline = match step {
            Step::Done => return Poll::Ready(Ok(())),
            Step::Wait => now + LONGEST_SLEEP,
            Step::WaitUntil(deadline) => deadline.min(now + LONGEST_SLEEP),
        };
        if alarm.is_due(deadline, now, cx.waker()) {
            runtime::wake_next_turn(cx.waker());
        }
        Poll::Pending
    })
    .await;
    worker.detach(legs);
    result
}
