//! `cargo lab`. The lab is written in Python, for moto and botocore; this only starts it.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

const IS_USABLE: &str = "\
import sys
from importlib.util import find_spec as has
sys.exit(sys.version_info < (3, 11) or not (has('ensurepip') or has('pip')))";

fn main() -> ExitCode {
    let probe = Command::new("python3").args(["-c", IS_USABLE]).status();
    if !probe.is_ok_and(|status| status.success()) {
        eprintln!(
            "lab: python3 must be Python 3.11 or later, with pip or ensurepip; put such a one \
             first on PATH"
        );
        return ExitCode::FAILURE;
    }
    // As cargo gives it now. This binary may have been built in another checkout that shares its target.
    let lab = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let mut python = Command::new("python3");
    python
        .args(["-m", "steward_lab"])
        .args(std::env::args_os().skip(1))
        .current_dir(lab);
    eprintln!("lab: could not start python3: {}", python.exec());
    ExitCode::FAILURE
}
