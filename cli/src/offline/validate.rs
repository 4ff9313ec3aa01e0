//! `validate`: a config's faults, in the form that editors and CI systems link to their lines.

use std::io::{self, Write};

use serde_json::json;

use super::config_file::ConfigFile;
use crate::exit::{Result, Verdict};
use crate::terminal::{BAD, GOOD, counted, plain, print_json};

/// The size limits of the template's `Config`, and of Parameter Store's two tiers.
const MAX_INLINE: usize = 3000;
const MAX_STANDARD: usize = 4096;
const MAX_ADVANCED: usize = 8192;

pub fn print(file: &ConfigFile, json: bool) -> Result<Verdict> {
    let (is_valid, mut out) = (file.faults.is_empty(), anstream::stdout());
    if json {
        print_json(&json!({ "ok": is_valid, "file": file.path, "faults": file.faults }))?;
    } else if is_valid {
        let (path, summary) = (plain(&file.path), summary(file));
        writeln!(out, "{path} is {GOOD}valid{GOOD:#}: {summary}.")?;
        if let Some(advice) = size_advice(&file.text) {
            writeln!(out, "{advice}.")?;
        }
    } else {
        write_faults(file, &mut out)?;
    }
    Ok(match is_valid {
        true => Verdict::Passed,
        false => Verdict::Failed,
    })
}

/// Prints the faults to stderr, for a command whose stdout is piped to another program.
pub fn refuse(file: &ConfigFile) -> Result<Verdict> {
    write_faults(file, &mut anstream::stderr())?;
    Ok(Verdict::Failed)
}

fn write_faults(file: &ConfigFile, out: &mut impl Write) -> io::Result<()> {
    let path = plain(&file.path);
    for fault in &file.faults {
        let line = fault.line.map(|line| format!(":{line}"));
        let key_path = match &*fault.path {
            "CONFIG" => String::new(),
            key_path => format!("{key_path}: "),
        };
        let line = line.unwrap_or_default();
        let text = plain(&(key_path + &fault.message));
        writeln!(out, "{path}{line}: {BAD}error:{BAD:#} {text}")?;
    }
    Ok(())
}

fn summary(file: &ConfigFile) -> String {
    let config = file.config();
    let searches = match config.discoveries.len() {
        0 => String::new(),
        count => format!(", more by tags in {}", counted(count, "region")),
    };
    let (clusters, rules) = (config.clusters.len(), config.tokens.len());
    format!(
        "{} by name{searches}, and {}",
        counted(clusters, "cluster"),
        counted(rules, "token rule")
    )
}

fn size_advice(text: &str) -> Option<String> {
    // Lambda measures its variables as JSON, where a quote or a line break takes two bytes.
    let advice = match text.len() {
        _ if json!(text).to_string().len() <= MAX_INLINE => return None,
        ..=MAX_STANDARD => "give it as ConfigParameter, since it is too long for Config",
        size if size <= MAX_ADVANCED => "give it as ConfigParameter, in the advanced tier",
        _ => "it can't be deployed, since Parameter Store holds 8 KB; drop comments or use tags",
    };
    Some(format!("At {} bytes, {advice}", text.len()))
}
