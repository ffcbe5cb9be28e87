mod history;
mod keys;
mod manifest;
mod support;
mod trust;
