//! How a function reaches AWS, Kubernetes, and Lambda itself.
//!
//! [`lambda`] takes each invocation, loads the config, and hands the function a [`Context`]. That
//! holds the [`fleet`], which uses [`aws`] credentials to give each cluster a [`kube`] client, and
//! the [`reporter`], which collects what the function did. A function loops over the clusters with
//! [`fleet::visit`], has the [`driver`] run a reconciler for each object, and applies each plan
//! with [`execute`].
//!
//! Everything runs on one thread. The work is nearly all waiting, so it is concurrent, with limits.

pub mod aws;
pub mod check;
pub mod config_source;
mod context;
pub mod driver;
pub mod execute;
pub mod fleet;
pub mod kube;
pub mod lambda;
mod notifier;
pub mod reporter;
pub mod shared_read;
mod telemetry;
pub mod time;

pub use context::Context;
