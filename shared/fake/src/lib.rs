//! Runs a whole function in a test's own process, against scripted Kubernetes and AWS transports.
//!
//! Use it under `#[tokio::test(start_paused = true)]`: timeouts and back-off then take no real time,
//! and the wall clock follows the paused one. No controller runs, so nothing changes unless the
//! function or the test changes it. The lab tests the same code against a real API server.

#![expect(clippy::unwrap_used, reason = "a panic here fails the test")]

mod api_server;
mod aws;
pub mod objects;
mod process;
mod traffic;
mod world;

pub use process::{Invocation, Process};
pub use traffic::{Call, Fault, KUBERNETES_LATENCY};
pub use world::{World, now};
