//! One thread a core for decoding and modules, apart from the threads that wait on I/O.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::{io, thread};

use tokio::sync::oneshot;

type Task = Box<dyn FnOnce() + Send>;

/// The threads end when this is dropped.
pub struct Workers {
    tasks: mpsc::Sender<Task>,
    pub count: usize,
}

pub fn count() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

impl Workers {
    pub fn start() -> io::Result<Self> {
        let count = count();
        let (tasks, waiting) = mpsc::channel::<Task>();
        let waiting = Arc::new(Mutex::new(waiting));
        for _ in 0..count {
            let waiting = waiting.clone();
            let next = move || waiting.lock().ok()?.recv().ok();
            thread::Builder::new().name("worker".into()).spawn(move || {
                while let Some(task) = next() {
                    let _ = catch_unwind(AssertUnwindSafe(task)); // The caller sees its result go missing.
                }
            })?;
        }
        Ok(Self { tasks, count })
    }

    /// Starts at once. The result is an error if the work panicked.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (result, receiver) = oneshot::channel();
        let _ = self.tasks.send(Box::new(move || drop(result.send(work()))));
        receiver
    }
}
