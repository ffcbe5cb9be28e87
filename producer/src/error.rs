use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{problem}\n  fix: {fix}")]
    Invalid { problem: String, fix: &'static str },
}

impl Error {
    pub(crate) fn invalid(problem: impl Into<String>, fix: &'static str) -> Self {
        Self::Invalid { problem: problem.into(), fix }
    }
}
