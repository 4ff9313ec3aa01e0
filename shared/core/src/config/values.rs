//! Single values of the document: durations, choices, counts and names.

use std::num::NonZeroU8;
use std::sync::LazyLock;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use regex_lite::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde_json::{Value, json};

use super::faults::Faults;

/// The values that a setting allows, and how the document writes them.
pub trait ValueType<T> {
    /// The type that the JSON Schema gives the key.
    type Json: JsonSchema;

    /// `value` is a string, or a list of strings if `Json` is a list. Its faults are recorded at
    /// `path`.
    fn parse(&self, path: &str, value: &Value, faults: &mut Faults) -> Option<T>;

    fn display(&self, value: &T) -> String;

    /// The key's entry in the JSON Schema, from the lines of its doc comment.
    fn property(&self, generator: &mut SchemaGenerator, doc: &[&str], default: &T) -> Schema {
        let lines: Vec<_> = doc.iter().map(|line| line.trim()).collect();
        let description = format!("{} Default: {}.", lines.join("\n"), self.display(default));
        let mut schema = generator.subschema_for::<Option<Self::Json>>();
        schema.insert("description".into(), description.into());
        schema
    }
}

/// A variant of an enum, in any letter case.
pub struct Choice;

impl<T: Serialize + DeserializeOwned + JsonSchema> ValueType<T> for Choice {
    type Json = T;

    fn parse(&self, path: &str, value: &Value, faults: &mut Faults) -> Option<T> {
        faults.check(path, parse_choice(value.as_str()?))
    }

    fn display(&self, value: &T) -> String {
        json!(value).as_str().unwrap_or_default().into()
    }
}

/// A duration from the first to the second, inclusive.
pub struct Between(pub SignedDuration, pub SignedDuration);

impl ValueType<SignedDuration> for Between {
    type Json = String;

    fn parse(&self, path: &str, value: &Value, faults: &mut Faults) -> Option<SignedDuration> {
        faults.check(path, parse_duration(value.as_str()?, self.0, self.1))
    }

    fn display(&self, value: &SignedDuration) -> String {
        format!("{value:#}")
    }
}

/// `off`, which is `None`, or a duration.
pub struct OffOr(pub Between);

impl ValueType<Option<SignedDuration>> for OffOr {
    type Json = String;

    fn parse(
        &self,
        path: &str,
        value: &Value,
        faults: &mut Faults,
    ) -> Option<Option<SignedDuration>> {
        if value.as_str()?.trim().eq_ignore_ascii_case("off") {
            return Some(None);
        }
        self.0.parse(path, value, faults).map(Some)
    }

    fn display(&self, value: &Option<SignedDuration>) -> String {
        value.map_or("off".into(), |duration| self.0.display(&duration))
    }
}

/// A count from 0 to 65,535.
pub struct Count;

impl ValueType<usize> for Count {
    type Json = u16;

    fn parse(&self, path: &str, value: &Value, faults: &mut Faults) -> Option<usize> {
        let text = value.as_str()?;
        let why = |_| format!("{text:?} is not a count; write one like 10");
        Some(faults.check(path, text.parse::<u16>().map_err(why))?.into())
    }

    fn display(&self, value: &usize) -> String {
        value.to_string()
    }
}

/// A limit of node-healer's. Some tools take 0 for "no limit" and others for "none", so 0 is refused.
pub struct Budget;

impl ValueType<usize> for Budget {
    type Json = u8;

    fn parse(&self, path: &str, value: &Value, faults: &mut Faults) -> Option<usize> {
        let text = value.as_str()?;
        let why = format!("{text:?} is not a count from 1 to 255; for none, write `when: never`");
        let count = text.trim().parse::<NonZeroU8>().map_err(|_| why);
        Some(faults.check(path, count)?.get().into())
    }

    fn display(&self, value: &usize) -> String {
        value.to_string()
    }
}

/// A whole percentage. A bare number could be a count of Nodes, so the sign is required.
pub struct Percent;

impl ValueType<usize> for Percent {
    type Json = String;

    fn parse(&self, path: &str, value: &Value, faults: &mut Faults) -> Option<usize> {
        let text = value.as_str()?;
        let digits = text.trim().strip_suffix('%');
        let percent = digits.and_then(|digits| digits.trim().parse().ok());
        let why = format!("{text:?} is not a whole percentage; write one like 20%");
        faults.check(path, percent.filter(|percent| *percent <= 100).ok_or(why))
    }

    fn display(&self, value: &usize) -> String {
        format!("{value}%")
    }
}

/// A list of names with this syntax.
pub struct Names(pub &'static Syntax);

impl ValueType<Vec<String>> for Names {
    type Json = Vec<String>;

    fn parse(&self, path: &str, value: &Value, faults: &mut Faults) -> Option<Vec<String>> {
        let mut names = Vec::new();
        for name in value.as_array()?.iter().filter_map(Value::as_str) {
            faults.check(path, self.0.validate(name));
            names.push(name.to_owned());
        }
        Some(names)
    }

    fn display(&self, names: &Vec<String>) -> String {
        match names.is_empty() {
            true => "none".into(),
            false => format!("[{}]", names.join(", ")),
        }
    }
}

pub fn parse_choice<T: DeserializeOwned + JsonSchema>(
    text: &str,
) -> Result<T, serde::de::value::Error> {
    let schema = schemars::schema_for!(T).to_value();
    let variants = schema["oneOf"].as_array().into_iter().flatten();
    let mut names = variants.filter_map(|variant| variant["const"].as_str());
    let name = names.find(|name| name.eq_ignore_ascii_case(text.trim()));
    T::deserialize(name.unwrap_or(text).into_deserializer())
}

pub fn parse_duration(
    text: &str,
    min: SignedDuration,
    max: SignedDuration,
) -> Result<SignedDuration, String> {
    let span = text.parse::<Span>();
    match span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())) {
        Ok(duration) if (min..=max).contains(&duration) => Ok(duration),
        Ok(_) => Err(format!("it must be from {min:#} to {max:#}")),
        Err(_) => Err(format!(
            "{text:?} is not a duration; write one like 90s, 10m or 24h"
        )),
    }
}

/// `true` or `false`, in any letter case.
pub fn parse_bool(text: &str) -> Result<bool, String> {
    let parsed = text.trim().to_ascii_lowercase().parse();
    parsed.map_err(|_| format!("{text:?} is neither true nor false; write one"))
}

/// What AWS or Kubernetes allows in one kind of name.
pub struct Syntax {
    pattern: LazyLock<Option<Regex>>,
    max_length: usize,
    description: &'static str,
}

macro_rules! syntax {
    ($name:ident, $max_length:expr, $pattern:expr, $description:expr) => {
        pub static $name: Syntax = Syntax {
            pattern: LazyLock::new(|| Regex::new(concat!("^(?:", $pattern, ")$")).ok()),
            max_length: $max_length,
            description: $description,
        };
    };
}

syntax!(
    NAMESPACE,
    63,
    "[a-z0-9]([-a-z0-9]*[a-z0-9])?",
    "lower-case letters, digits and -"
);
syntax!(
    OBJECT_NAME,
    253,
    "[a-z0-9]([-.a-z0-9]*[a-z0-9])?",
    "lower-case letters, digits, - and ."
);
syntax!(
    SECRET_NAME,
    512,
    r"[\w/+=.@-]+",
    "letters, digits and /_+=.@-"
);
syntax!(
    KEY,
    317,
    r"([a-z0-9][-.a-z0-9]*/)?[[:alnum:]]([\w.-]{0,61}[[:alnum:]])?",
    "a key like example.com/name"
);
syntax!(
    LABEL_VALUE,
    63,
    r"([[:alnum:]]([\w.-]*[[:alnum:]])?)?",
    "letters, digits, and -_. between them"
);
syntax!(SECRET_ID, 2048, r"[\w/+=.@:-]+", "a secret's name or ARN");
syntax!(KMS_KEY, 2048, r"[\w/:-]+", "a KMS key's ID, ARN or alias");
syntax!(HOOK_NAME, 255, r"[\w/-]+", "letters, digits and -_/");
syntax!(
    EXTERNAL_ID,
    1224,
    r"[\w+=,.@:/-]{2,}",
    "at least two letters, digits or +=,.@:/-_"
);
syntax!(
    TAG_KEY,
    128,
    r"([\w +=.:/@-]|[^\x00-\x7F])+",
    "letters, digits, spaces and +-=._:/@"
);
syntax!(
    TAG_VALUE,
    256,
    r"([\w +=.:/@-]|[^\x00-\x7F])*",
    "letters, digits, spaces and +-=._:/@"
);
syntax!(ANY_TEXT, 4096, "(?s).*", "any text");

impl Syntax {
    pub fn allows(&self, text: &str) -> bool {
        text.chars().count() <= self.max_length
            && self
                .pattern
                .as_ref()
                .is_some_and(|pattern| pattern.is_match(text))
    }

    pub fn validate(&self, text: &str) -> Result<(), String> {
        match self.allows(text) {
            true => Ok(()),
            false => Err(self.explain(text)),
        }
    }

    pub fn explain(&self, text: &str) -> String {
        format!(
            "{text:?} is not allowed; use up to {} characters: {}",
            self.max_length, self.description
        )
    }
}
