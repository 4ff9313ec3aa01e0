//! AWS clients and credentials for any region and role, and errors that name their fix.

mod client;
mod error;
mod iam_advice;
pub mod public_url;
mod session;
pub mod token;

pub use client::{Aws, SdkConfig, paginate};
pub use error::aws_failure;
pub use iam_advice::Parameter;
