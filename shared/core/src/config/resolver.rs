//! The config as it is being built, and the checks of single values that every section uses.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, IntoDeserializer};

use super::document::Text;
use super::environment::Environment;
use super::faults::Faults;
use super::resolved::Config;
use super::syntax::{EXTERNAL_ID, Syntax};
use crate::names::{Arn, Region, Role};

/// A check that fails notes its fault at `place` and gives `None`, so that the rest still run.
pub(super) struct Resolver<'a> {
    pub environment: &'a Environment,
    pub home: &'a Region,
    pub faults: Faults,
    pub config: Config,
}

impl Resolver<'_> {
    /// Credentials of one partition are worthless in another.
    pub fn reachable(&mut self, place: &str, partition: &str) {
        let home = self.home.partition();
        if partition != home {
            self.faults.add(
                place,
                format!(
                    "a stack in {home} can't reach the partition {partition}; deploy one there"
                ),
            );
        }
    }

    pub fn region(&mut self, place: &str, text: &str) -> Option<Region> {
        let region: Region = self.faults.check(place, text.trim().parse())?;
        self.reachable(place, region.partition());
        Some(region)
    }

    /// The `role` and `externalId` of the entry at `place`.
    pub fn role(&mut self, place: &str, arn: Text, external_id: Text) -> Option<Role> {
        match &external_id {
            Some(_) if arn.is_none() => self.faults.add(place, "`externalId` needs a `role`"),
            Some(id) => self.conforms(&format!("{place}.externalId"), id, &EXTERNAL_ID),
            None => {}
        }
        let role = self.role_arn(&format!("{place}.role"), &arn?)?;
        Some(Role {
            external_id,
            ..role
        })
    }

    pub fn role_arn(&mut self, place: &str, arn: &str) -> Option<Role> {
        let role: Role = self.faults.check(place, arn.trim().parse())?;
        self.reachable(place, Arn::parse(&role.arn)?.partition);
        Some(role)
    }

    pub fn conforms(&mut self, place: &str, text: &str, syntax: &Syntax) {
        if !syntax.allows(text) {
            self.faults.add(place, syntax.explain(text));
        }
    }

    /// One of an enum's words, in any letter case.
    pub fn choice<T: DeserializeOwned + JsonSchema>(
        &mut self,
        place: &str,
        text: Text,
    ) -> Option<T> {
        let text = text?;
        let schema = schemars::schema_for!(T).to_value();
        let variants = schema["oneOf"].as_array().into_iter().flatten();
        let mut words = variants.filter_map(|variant| variant["const"].as_str());
        let word = words.find(|word| word.eq_ignore_ascii_case(text.trim()));
        let choice: Result<T, serde::de::value::Error> =
            T::deserialize(word.unwrap_or(&text).into_deserializer());
        self.faults.check(place, choice)
    }

    pub fn duration(
        &mut self,
        place: &str,
        text: Text,
        range: RangeInclusive<SignedDuration>,
    ) -> Option<SignedDuration> {
        let text = text?;
        let span = text.parse::<Span>();
        match span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())) {
            Ok(duration) if range.contains(&duration) => Some(duration),
            Ok(_) => self.faults.refuse(
                place,
                format!("it must be from {:#} to {:#}", range.start(), range.end()),
            ),
            Err(_) => self.faults.refuse(
                place,
                format!("{text:?} is not a duration; write one like 90s, 10m or 24h"),
            ),
        }
    }
}
