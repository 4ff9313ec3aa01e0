//! A JSON object whose values stay as they were written. Parsing them would turn someone's `1.10`
//! into `1.1`, round a long integer, and refuse `1e999` along with every other key.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Clone, Default, Deserialize)]
pub struct Fields(BTreeMap<Key, Box<RawValue>>);

/// A key as JSON text, since JSON allows keys that no `String` can hold, like `"\ud800"`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "Box<RawValue>")]
struct Key(String);

impl Key {
    fn new(text: &str) -> Self {
        Self(Value::from(text).to_string())
    }
}

impl From<Box<RawValue>> for Key {
    /// Escapes can spell one key in several ways, so each key that is text gets one spelling.
    fn from(raw: Box<RawValue>) -> Self {
        match serde_json::from_str::<String>(raw.get()) {
            Ok(text) => Self::new(&text),
            Err(_) => Self(raw.get().to_owned()),
        }
    }
}

impl Fields {
    /// `None` unless the text is a JSON object.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn text(&self, key: &str) -> Option<String> {
        let value = self.0.get(&Key::new(key))?;
        serde_json::from_str(value.get()).ok()
    }

    pub fn set_text(&mut self, key: &str, text: &str) {
        // Any string can be written as JSON, so the default is never used.
        let value = serde_json::value::to_raw_value(text).unwrap_or_default();
        self.0.insert(Key::new(key), value);
    }

    /// Takes the values of these keys from `other`, where it has them.
    pub fn copy_from(&mut self, other: &Self, keys: &[&str]) {
        for key in keys.iter().copied().map(Key::new) {
            if let Some(value) = other.0.get(&key) {
                self.0.insert(key, value.clone());
            }
        }
    }
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = self
            .0
            .iter()
            .map(|(Key(key), value)| format!("{key}:{value}"));
        write!(f, "{{{}}}", members.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_value_stays_as_it_was_written() {
        let deep = "[".repeat(200) + &"]".repeat(200);
        let numbers = ["123456789012345678901234", "1.10", "1E+2", "1e999", "-0"];
        let others = [
            "null",
            "true",
            r#""\u00e9\/\ud800 é,}""#,
            r#"{"z": 1.0, "a": [ 2.50 ], "z": {}}"#,
            &deep,
        ];
        for value in numbers.into_iter().chain(others) {
            let mut fields =
                Fields::parse(&format!(" {{\n\"a\" : {value} ,\t\"z\":{value}}}\r\n")).unwrap();
            fields.set_text("token", "t");
            assert_eq!(
                fields.to_string(),
                format!(r#"{{"a":{value},"token":"t","z":{value}}}"#)
            );
        }
    }

    #[test]
    fn a_key_is_the_same_however_it_is_escaped() {
        let mut fields = Fields::parse(r#"{"\u0074oken": "old", "\ud800": 1}"#).unwrap();
        assert_eq!(fields.text("token").as_deref(), Some("old"));
        fields.set_text("token", "new");
        assert_eq!(fields.to_string(), r#"{"\ud800":1,"token":"new"}"#);
    }

    #[test]
    fn only_an_object_has_fields() {
        for text in [
            "",
            "not JSON",
            "[1]",
            "1",
            r#""{}""#,
            r#"{"a":1"#,
            r#"{"a":1,}"#,
            r#"{"a":1} x"#,
        ] {
            assert!(Fields::parse(text).is_none(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn any_keys_and_strings_come_back(pairs in any::<BTreeMap<String, String>>()) {
            let fields = Fields::parse(&serde_json::to_string_pretty(&pairs).unwrap()).unwrap();
            let read: BTreeMap<String, String> = serde_json::from_str(&fields.to_string()).unwrap();
            prop_assert_eq!(read, pairs);
        }
    }
}
