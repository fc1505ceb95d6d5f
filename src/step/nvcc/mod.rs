//! The stages of nvcc's pipeline. Each runs its own part of what `nvcc --dryrun` lists.

mod compile;
mod driver;
mod link;

pub use compile::{cicc, cudafe, fatbinary, host, preprocess_device, preprocess_host, ptxas, stub};
pub use link::{device_link, link_stub};
