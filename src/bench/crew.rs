//! Spreads workers over the cores, and gets them back when they are done.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use super::load::cores::Core;
use super::load::shared::{Shared, lock};
use super::load::worker::{Worker, drive};
use crate::client::Result;
use crate::client::route::Route;

pub struct Crew<W> {
    /// Those that are not running.
    pub idle: Vec<W>,
    connected: Vec<(W, Vec<Route>)>,
    running: usize,
    returns: (Sender<Result<W>>, Receiver<Result<W>>),
}

impl<W: Worker> Crew<W> {
    pub fn new(workers: impl IntoIterator<Item = W>) -> Self {
        Self {
            idle: Vec::from_iter(workers),
            connected: Vec::new(),
            running: 0,
            returns: channel(),
        }
    }

    /// Apart from launching, so that the time it takes is not counted as latency.
    pub fn connect(&mut self, shared: &Shared) -> Result<()> {
        for mut worker in self.idle.drain(..) {
            let routes = worker.dial(&mut lock(&shared.client))?;
            self.connected.push((worker, routes));
        }
        Ok(())
    }

    /// Starts the connected workers. `brief` gets each with its rank.
    pub fn launch(&mut self, shared: &Arc<Shared>, cores: &[Core], brief: impl Fn(&mut W, usize)) {
        for (rank, (mut worker, routes)) in self.connected.drain(..).enumerate() {
            brief(&mut worker, rank);
            let (shared, back, core) = (shared.clone(), self.returns.0.clone(), rank % cores.len());
            cores[core]
                .spawn(async move || drop(back.send(drive(worker, routes, shared, core).await)));
            self.running += 1;
        }
    }

    /// Takes back the workers that are done, or the error of one that has failed.
    pub fn collect(&mut self) -> Result<()> {
        for returned in self.returns.1.try_iter() {
            self.running -= 1;
            self.idle.push(returned?);
        }
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.running > 0
    }
}
