//! From a request for an SDK to its files on disk: pins, downloads and unpacking.

mod address;
pub mod cache;
pub mod catalog;
pub mod cpu;
mod download;
pub mod lock;
pub mod recipe;
pub mod request;
pub mod resolve;
pub mod sources;
pub mod tag;
pub mod unpack;

pub use address::Addresses;
pub use download::{Downloader, without_credentials};
