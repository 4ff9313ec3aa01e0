//! Reads the document, and finds every unknown key, repeated key and misplaced list in one pass.
//!
//! The text is parsed twice. The first parse shows where the lists and mappings are, but turns
//! `1.30` into a number. Guided by that outline, the second reads each value as text, and skips a
//! malformed value instead of failing.

use std::collections::HashSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Options};

use super::document::{Document, schema};
use super::faults::{Faults, Section};

/// A document's size limit.
pub const MAX_BYTES: usize = 64 * 1024;
const MAX_DEPTH: usize = 16;
/// Counted after aliases are expanded.
const MAX_VALUES: usize = 20_000;
const MAX_EXPANDED_BYTES: usize = 16 * MAX_BYTES;
/// What word processors and chat programs turn quotes into. YAML takes them for part of the text.
const CURLY_QUOTES: [char; 8] = ['“', '”', '„', '‘', '’', '‚', '«', '»'];

/// A malformed section is returned empty, and its faults are recorded. Malformed YAML or `clusters`
/// gives `None`.
pub fn read(text: &str, faults: &mut Faults) -> Option<Document> {
    let document = read_document(text, faults);
    // Text from a web page can have no-break spaces, which YAML does not treat as spaces.
    if document.is_none()
        && let Some(index) = text.lines().position(|line| line.contains('\u{a0}'))
    {
        let why = format!("line {} has a no-break space; type a plain one", index + 1);
        faults.add("CONFIG", why);
    }
    document
}

fn read_document(text: &str, faults: &mut Faults) -> Option<Document> {
    if text.len() > MAX_BYTES {
        let size = text.len();
        return faults.refuse(
            "CONFIG",
            format!("it is {size} bytes, and the limit is {MAX_BYTES}; select by tags"),
        );
    }
    let text = &without_empty_documents(text);
    let outline = serde_saphyr::from_str_with_options(text, options(DuplicateKeyPolicy::FirstWins));
    let outline: Value = faults.check("CONFIG", outline.map_err(explain))?;
    if !outline.is_object() {
        return faults.refuse(
            "CONFIG",
            "it must be a YAML or JSON mapping, like `clusters: [...]`, or ssm:NAME",
        );
    }
    let reader = Reader {
        outline: &outline,
        schema: &schema(),
        path: String::new(),
        level: Level::Top,
        faults,
    };
    let options = options(DuplicateKeyPolicy::PassThrough);
    let tree = serde_saphyr::with_deserializer_from_str_with_options(text, options, |yaml| {
        reader.deserialize(yaml)
    });
    faults.section = Section::Common;
    let tree = faults.check("CONFIG", tree.map_err(explain))??;
    faults.check("CONFIG", serde_json::from_value(tree))
}

/// Where a value is in the document, which decides the section that its faults belong to.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Top,
    /// `clusters`, or one of its entries.
    Clusters,
    Within(Section),
}

impl Level {
    fn section_of(self, key: &str) -> Section {
        match self {
            Self::Top => Section::of_top_level_key(key),
            Self::Clusters => Section::of_cluster_key(key),
            Self::Within(section) => section,
        }
    }
}

/// Reads one value, with all its scalars as text. A malformed value gives `None`.
struct Reader<'a> {
    outline: &'a Value,
    schema: &'a Value,
    path: String,
    level: Level,
    faults: &'a mut Faults,
}

impl Reader<'_> {
    fn key_list(&self) -> String {
        let keys = self.schema["properties"].as_object().into_iter().flatten();
        keys.map(|(key, _)| key.as_str())
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Option<Value>;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Self::Value, D::Error> {
        let has_keys = self.schema["properties"].is_object();
        let is_map = self.schema["additionalProperties"].is_object();
        let is_list = self.schema["items"].is_object();
        let why = match self.outline {
            Value::Object(_) if has_keys || is_map => return yaml.deserialize_map(self),
            Value::Array(_) if is_list => return yaml.deserialize_seq(self),
            _ if has_keys => format!("it must be a mapping, with keys from {}", self.key_list()),
            _ if is_map => "it must be a mapping, like {key: value}".into(),
            _ if is_list => "it must be a list, like [a, b]".into(),
            Value::Object(_) | Value::Array(_) | Value::Null => {
                "it must be one value; put quotes around text that starts with { or [".into()
            }
            _ => {
                let text = String::deserialize(yaml)?;
                // An annotation may be prose, in which such quotes are meant.
                if !self.path.contains(".annotations.") {
                    refuse_curly_quotes(&self.path, &text, self.faults);
                }
                return Ok(Some(text.into()));
            }
        };
        IgnoredAny::deserialize(yaml)?;
        Ok(self.faults.refuse(&self.path, why))
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Option<Value>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut yaml: A) -> Result<Self::Value, A::Error> {
        let Self {
            schema,
            level,
            faults,
            ..
        } = self;
        let mut items = Vec::new();
        loop {
            let outline = &self.outline[items.len()];
            let path = format!("{}[{}]", self.path, items.len());
            let reader = Reader {
                outline,
                schema: &schema["items"],
                path,
                level,
                faults,
            };
            match yaml.next_element_seed(reader)? {
                Some(item) => items.push(item),
                None => return Ok(items.into_iter().collect()),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut yaml: A) -> Result<Self::Value, A::Error> {
        let (outer, keys) = (self.faults.section, self.schema["properties"].as_object());
        let (mut fields, mut seen, mut is_well_formed) = (Map::new(), HashSet::new(), true);
        let mut may_mean_dry_run = false;
        while let Some(key) = yaml.next_key::<String>()? {
            let path = if self.level == Level::Top {
                key.clone()
            } else {
                format!("{}.{key}", self.path)
            };
            let section = self.level.section_of(&key);
            self.faults.section = section;
            refuse_curly_quotes(&path, &key, self.faults);
            let schema = keys.map_or(Some(&self.schema["additionalProperties"]), |keys| {
                keys.get(&key)
            });
            let outline = self.outline.get(&key).filter(|_| seen.insert(key.clone()));
            let is_dry_run = !matches!(self.level, Level::Within(_)) && resembles_dry_run(&key);
            let why = match (schema, outline) {
                (None, _) if is_dry_run && self.level == Level::Top => {
                    "unknown key; use the stack's DryRun, or `dryRun` in a `clusters` entry".into()
                }
                (None, _) => format!("unknown key; the keys here are {}", self.key_list()),
                (_, None) => "it is a duplicate key; keep one".into(),
                // Left empty, `clusters:` or `serviceAccount:` would quietly mean something else.
                (_, Some(Value::Null)) => "it has no value; give one, or remove the key".into(),
                (Some(schema), Some(outline)) => {
                    let is_clusters = self.level == Level::Top && section == Section::Common;
                    let level = if is_clusters {
                        Level::Clusters
                    } else {
                        Level::Within(section)
                    };
                    let reader = Reader {
                        outline,
                        schema,
                        path,
                        level,
                        faults: self.faults,
                    };
                    match yaml.next_value_seed(reader)? {
                        Some(value) => _ = fields.insert(key, value),
                        // A fault stops only the functions that need its section, so the
                        // others must still get the rest of the document.
                        None if section != outer => _ = fields.insert(key, empty(schema)),
                        None if is_dry_run => may_mean_dry_run = true,
                        None => is_well_formed = false,
                    }
                    continue;
                }
            };
            self.faults.add(&path, why);
            may_mean_dry_run |= is_dry_run && outline != Some(&Value::Bool(false));
            yaml.next_value::<IgnoredAny>()?;
        }
        // A mistyped or malformed `dryRun` is a fault, but still starts a dry run.
        if may_mean_dry_run {
            fields.insert("dryRun".into(), "true".into());
        }
        self.faults.section = outer;
        Ok(is_well_formed.then(|| fields.into()))
    }
}

fn resembles_dry_run(key: &str) -> bool {
    key.replace(['_', '-', ' '], "")
        .eq_ignore_ascii_case("dryrun")
}

fn refuse_curly_quotes(path: &str, text: &str, faults: &mut Faults) {
    if text.starts_with(CURLY_QUOTES) {
        let why = format!("{text:?} has curly quotes, which count as text; use straight ones");
        faults.add(path, why);
    }
}

fn empty(schema: &Value) -> Value {
    if schema["items"].is_object() {
        Value::Array(Vec::new())
    } else {
        Value::Object(Map::new())
    }
}

fn options(duplicate_keys: DuplicateKeyPolicy) -> Options {
    let budget = serde_saphyr::budget! {
        max_depth: MAX_DEPTH,
        max_nodes: MAX_VALUES,
        max_total_scalar_bytes: MAX_EXPANDED_BYTES,
        // A fleet may share one anchor, and the limits above already bound what aliases expand to.
        enforce_alias_anchor_ratio: false
    };
    serde_saphyr::options! {
        budget: budget,
        with_snippet: false,
        // Otherwise the parser refuses over 32 lines of comments in a row, in some places.
        emit_comments: false,
        strict_booleans: true,
        // A short hash like 12e45678 looks like a number too large to hold.
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // Otherwise `!Ref x` reads as `x`.
        reject_unsupported_tags: true,
        duplicate_keys: duplicate_keys
    }
}

/// Blanks each `---` that has only comments before it or after it, since the parser would count an
/// empty document there. Lines keep their numbers.
fn without_empty_documents(text: &str) -> String {
    let is_marker = |line: &str| matches!(before_comment(line), "---" | "...");
    let is_content = |line: &&str| !is_marker(line) && !before_comment(line).is_empty();
    let mut lines: Vec<_> = text.trim_start_matches('\u{feff}').split('\n').collect();
    let first = lines.iter().position(is_content).unwrap_or_default();
    let last = lines.iter().rposition(is_content).unwrap_or_default();
    for (number, line) in lines.iter_mut().enumerate() {
        if is_marker(line) && !(first..=last).contains(&number) {
            *line = "";
        }
    }
    lines.join("\n")
}

fn before_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim_end()
}

/// The YAML parser's error, in a user's terms.
fn explain(error: Error) -> String {
    let line = error.location().map_or(1, |location| location.line());
    match error {
        Error::AliasError { error, .. } => explain(*error),
        Error::UnsupportedTag { tag, .. } => format!(
            "{tag} at line {line} is a YAML tag, and nothing here fills it in. Write the value \
             itself, in quotes if it starts with !"
        ),
        Error::MultipleDocuments { .. } => {
            format!("a second document starts near line {line}; remove the --- between them")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            format!(
                "{error}. With its aliases expanded, it must be at most {MAX_DEPTH} deep, and of \
                 {MAX_VALUES} values and {MAX_EXPANDED_BYTES} bytes"
            )
        }
        _ => format!(
            "{error}. It must be YAML or JSON: indent with spaces, and put straight quotes around \
             text that has any of {{}}[]:,*&@%, like '{{cluster}}-auth'"
        ),
    }
}
