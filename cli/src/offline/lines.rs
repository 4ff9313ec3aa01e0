//! The line of each path in a YAML document, such as `tokens[0].to`.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser};

pub struct Lines(HashMap<String, usize>);

/// A list or a mapping that is still being read.
enum Parent {
    List { path: String, items: usize },
    Mapping { path: String, key: Option<String> },
}

impl Lines {
    /// Reads up to the first syntax error. A repeated key gets its last line, which is the fault's.
    pub fn of(text: &str) -> Self {
        let (mut lines, mut parents) = (HashMap::new(), Vec::new());
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            let scalar = match &event {
                Event::SequenceEnd | Event::MappingEnd => {
                    parents.pop();
                    continue;
                }
                Event::Scalar(text, ..) => text,
                Event::Alias(..) | Event::SequenceStart(..) | Event::MappingStart(..) => "",
                _ => continue,
            };
            let mut record = |path: String| {
                lines.insert(path.clone(), span.start.line());
                path
            };
            let path = match parents.last_mut() {
                None => String::new(),
                Some(Parent::List { path, items }) => {
                    *items += 1;
                    record(format!("{path}[{}]", *items - 1))
                }
                Some(Parent::Mapping { path, key }) => match key.take() {
                    Some(value_path) => value_path,
                    None if path.is_empty() => key.insert(record(scalar.to_owned())).clone(),
                    None => key.insert(record(format!("{path}.{scalar}"))).clone(),
                },
            };
            match event {
                Event::SequenceStart(..) => parents.push(Parent::List { path, items: 0 }),
                Event::MappingStart(..) => parents.push(Parent::Mapping { path, key: None }),
                _ => {}
            }
        }
        Self(lines)
    }

    /// A key that is left out, or comes through an alias, gets the line of its parent.
    pub fn line_of(&self, path: &str) -> Option<usize> {
        let outer = || self.line_of(&path[..path.rfind(['.', '['])?]);
        self.0.get(path).copied().or_else(outer)
    }

    /// Whether the document has this section, at the top or in an entry of `clusters`.
    pub fn has_section(&self, section: &str) -> bool {
        let in_entry = format!("].{section}");
        let is_override = |path: &str| path.starts_with("clusters[") && path.ends_with(&in_entry);
        let mut paths = self.0.keys();
        paths.any(|path| path == section || is_override(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "\
# A comment
clusters:
  - &base { name: a }
  - *base
  - name: c
    heal:
      when: never
nodes: {}
nodes: {}
";

    #[test]
    fn each_path_has_its_own_line_or_that_of_its_parent() {
        let lines = Lines::of(TEXT);
        for (path, line) in [
            ("clusters", Some(2)),
            ("clusters[0].name", Some(3)),
            ("clusters[1].name", Some(4)),
            ("clusters[2].heal.when", Some(7)),
            ("clusters[2].region", Some(5)),
            ("nodes", Some(9)),
            ("CLUSTERS", None),
        ] {
            assert_eq!(lines.line_of(path), line, "{path}");
        }
    }

    #[test]
    fn a_section_counts_inside_an_entry_too() {
        let lines = Lines::of(TEXT);
        let found = ["nodes", "heal", "drain"].map(|section| lines.has_section(section));
        assert_eq!(found, [true, true, false]);
    }
}
