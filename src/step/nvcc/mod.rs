//! The stages of nvcc's pipeline. Each runs its own part of what `nvcc --dryrun` lists.

mod compile;
mod driver;
mod host;
mod link;
mod options;

pub use compile::{cicc, cudafe, fatbinary, preprocess_device, preprocess_host, ptxas, stub};
pub use host::compile as host;
pub use link::{device_link, link_stub};
