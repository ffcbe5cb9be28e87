//! How a source or sink hands its outputs to the pipeline.
//!
//! It hands over work rather than results, so that decoding runs on every core, and on the same
//! core as the transforms that follow. Outputs arrive downstream in the order of the calls.

use tokio::sync::mpsc;

use crate::{Ack, Outputs, Progress};

pub struct Job {
    pub work: Box<dyn FnOnce() -> Outputs + Send>,
    pub ack: Ack,
}

#[derive(Clone)]
pub struct Outlet {
    jobs: mpsc::Sender<Job>,
    progress: Progress,
}

impl Outlet {
    /// Input of about this size per call makes hand-offs between threads rare, and still fits a core's own cache.
    pub const BATCH_BYTES: usize = 512 << 10;

    pub fn new() -> (Self, mpsc::Receiver<Job>) {
        let (jobs, receiver) = mpsc::channel(4);
        (Self { jobs, progress: Progress::default() }, receiver)
    }

    /// A source marks this whenever it has nothing left to read, and at least once a second while idle.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// Waits while the pipeline is full. If it has stopped, the `Ack` is dropped, which means retry.
    pub async fn send(&self, ack: Ack, work: impl FnOnce() -> Outputs + Send + 'static) {
        ack.hold_back(|| self.progress.open_epoch());
        let _ = self.jobs.send(Job { work: Box::new(work), ack }).await;
    }
}
