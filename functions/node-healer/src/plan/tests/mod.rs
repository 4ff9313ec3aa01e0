//! Each guard by itself, and all of them together in random histories.

mod evidence;
mod guards;
mod histories;
mod scene;
mod world;
