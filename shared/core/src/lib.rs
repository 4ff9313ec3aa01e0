//! The plain values that every part of eks-steward shares.
//!
//! A function is told what to do by a [`payload`] and the [`config`]. It makes a [`plan`], reads
//! and writes with the [`rights`] that it has, and keeps its state in [`marks`] on Nodes or in a
//! [`ledger`]. Each thing that it did or found has an [`outcome`], and these become its [`report`]
//! and any [`notification`].
//!
//! This crate has no runtime, SDK or client, so nothing in it can wait, or make a call.

pub mod config;
pub mod failure;
pub mod function;
pub mod iam;
pub mod instance;
pub mod ledger;
pub mod marks;
pub mod metric;
pub mod names;
pub mod notification;
pub mod outcome;
pub mod payload;
pub mod plan;
pub mod report;
pub mod rights;
pub mod text;

pub use failure::{Cause, Failure, Result};
pub use outcome::Outcome;
pub use plan::Requeue;
