//! The `heal` section.

use std::num::NonZeroU8;

use jiff::SignedDuration;

use super::document::{Heal, Text};
use super::resolver::Resolver;
use super::settings::HealSettings;

impl Resolver<'_> {
    pub(super) fn heal(&mut self, heal: Heal) {
        let default = HealSettings::default();
        // Kubernetes itself takes up to 55 seconds to call a kubelet silent.
        let silences = SignedDuration::from_mins(1)..=SignedDuration::from_hours(24);
        let when = self.choice("heal.when", heal.when);
        let silent_for = self.duration("heal.silentFor", heal.silent_for, silences);
        let max_at_once = self.budget("heal.maxAtOnce", heal.max_at_once);
        let max_per_hour = self.budget("heal.maxPerHour", heal.max_per_hour);
        let max_silent = self.percent("heal.maxSilent", heal.max_silent);
        self.config.heal = HealSettings {
            when: when.unwrap_or(default.when),
            silent_for: silent_for.unwrap_or(default.silent_for),
            max_at_once: max_at_once.unwrap_or(default.max_at_once),
            max_per_hour: max_per_hour.unwrap_or(default.max_per_hour),
            max_silent_percent: max_silent.unwrap_or(default.max_silent_percent),
            restrained: None,
        };
    }

    /// Some tools take 0 for "no limit" and others for "none", so here it is neither.
    fn budget(&mut self, place: &str, text: Text) -> Option<usize> {
        let text = text?;
        let why = format!("{text:?} is not a count from 1 to 255; for none, write `when: never`");
        let count = text.trim().parse::<NonZeroU8>().map_err(|_| why);
        Some(self.faults.check(place, count)?.get().into())
    }

    /// A bare number could be a count of Nodes, so the sign is required.
    fn percent(&mut self, place: &str, text: Text) -> Option<usize> {
        let text = text?;
        let digits = text.trim().strip_suffix('%');
        let percent = digits.and_then(|digits| digits.trim().parse().ok());
        let why = format!("{text:?} is not a whole percentage; write one like 20%");
        self.faults
            .check(place, percent.filter(|percent| *percent <= 100).ok_or(why))
    }
}
