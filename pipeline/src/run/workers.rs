//! One thread a core for decoding and modules, apart from the threads that wait on I/O.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, thread};

use tokio::sync::oneshot;

type Task = Box<dyn FnOnce() + Send>;

/// The threads end when this is dropped.
pub struct Workers {
    tasks: flume::Sender<Task>,
    pub count: usize,
}

pub fn count() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

impl Workers {
    pub fn start() -> io::Result<Self> {
        let count = count();
        let (tasks, waiting) = flume::unbounded::<Task>();
        for _ in 0..count {
            let waiting = waiting.clone();
            thread::Builder::new().name("worker".into()).spawn(move || {
                for task in waiting {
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
