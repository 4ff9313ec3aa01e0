//! Turns results into text, with no input or output. The text has colours, which are dropped when
//! it is written to anything but a terminal.

mod changes;
mod overview;
mod page;
mod problems;
mod timeline;

pub use overview::overview;
pub use page::message;
pub use timeline::timeline;
