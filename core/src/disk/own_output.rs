//! The files that this process's sinks are writing. A source that read one would never reach its end.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::FileId;

static OUTPUTS: Mutex<Vec<FileId>> = Mutex::new(Vec::new());

fn outputs() -> MutexGuard<'static, Vec<FileId>> {
    OUTPUTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Marks a file for as long as it lives.
pub struct OwnOutput(FileId);

impl OwnOutput {
    pub fn new(id: FileId) -> Self {
        outputs().push(id);
        Self(id)
    }

    pub fn id(&self) -> FileId {
        self.0
    }

    pub fn exists(id: FileId) -> bool {
        outputs().contains(&id)
    }
}

impl Drop for OwnOutput {
    fn drop(&mut self) {
        let mut outputs = outputs();
        if let Some(index) = outputs.iter().position(|id| *id == self.0) {
            outputs.swap_remove(index);
        }
    }
}
