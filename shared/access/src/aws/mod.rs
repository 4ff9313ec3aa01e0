//! AWS clients and credentials for any region and role, and errors that name their fix.

mod client;
mod error;
pub mod public_url;
mod roots;
mod session;
pub mod token;

pub use client::{Aws, SdkConfig, paginate};
pub use error::aws_failure;
