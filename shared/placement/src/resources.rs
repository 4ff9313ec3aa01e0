//! What a Node has a limited amount of, and how much of it a pod requests.

use crate::answer::SchedulingRule;
use crate::wire::{self, Quantities};

/// More than any Node has, and small enough that sums of many don't overflow.
pub(crate) const UNLIMITED: i64 = 1 << 52;

/// Gives each resource an ID. Each is named by the rule that a shortage of it breaks.
#[derive(Debug, Default)]
pub(crate) struct Resources(pub Vec<SchedulingRule>);

impl Resources {
    pub fn id(&mut self, rule: SchedulingRule) -> usize {
        let known = self.0.iter().position(|each| *each == rule);
        known.unwrap_or_else(|| {
            self.0.push(rule);
            self.0.len() - 1
        })
    }

    /// The resources that are a CSI driver's attachments.
    pub fn drivers(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&id| matches!(self.0[id], SchedulingRule::AttachLimit(_)))
    }

    /// CPU is in thousandths and the rest in whole units, rounded up, as in the scheduler.
    pub fn amounts(&mut self, quantities: &Quantities, if_unreadable: i64) -> Amounts {
        let mut amounts = Amounts::default();
        for (name, text) in quantities {
            let id = self.id(match &**name {
                "pods" => SchedulingRule::PodLimit,
                _ => SchedulingRule::Resource(name.clone()),
            });
            let scale = if name == "cpu" { 3 } else { 0 };
            amounts.set(id, quantity(text, scale).unwrap_or(if_unreadable));
        }
        amounts
    }

    /// What the scheduler reserves for a pod.
    pub fn requests(&mut self, pod: &wire::Pod) -> Amounts {
        let (spec, status) = (&pod.spec, &pod.status);
        let statuses = [&status.container_statuses, &status.init_container_statuses];
        // During a resize, a container holds the larger of its old and new requests.
        let mut of = |container: &wire::Container| {
            let mut amounts = self.amounts(&container.resources.requests, UNLIMITED);
            let statuses = statuses.into_iter().flatten();
            for status in statuses.filter(|status| status.name == container.name) {
                amounts.raise_to(&self.amounts(&status.resources.requests, UNLIMITED));
                amounts.raise_to(&self.amounts(&status.allocated_resources, UNLIMITED));
            }
            amounts
        };
        // An init container runs beside the sidecars that are listed before it.
        let (mut total, mut peak) = (Amounts::default(), Amounts::default());
        for container in &spec.init_containers {
            let mut amounts = of(container);
            amounts.add(&total);
            peak.raise_to(&amounts);
            if container.restart_policy == "Always" {
                total = amounts;
            }
        }
        for container in &spec.containers {
            total.add(&of(container));
        }
        total.raise_to(&peak);
        // Pod-level requests replace the containers', and are never lower.
        total.raise_to(&self.amounts(&spec.resources.requests, UNLIMITED));
        total.add(&self.amounts(&spec.overhead, UNLIMITED));
        total.set(self.id(SchedulingRule::PodLimit), 1);
        total
    }
}

/// An amount of each resource, by its ID.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Amounts(Vec<i64>);

impl Amounts {
    pub fn get(&self, id: usize) -> i64 {
        self.0.get(id).copied().unwrap_or(0)
    }

    pub fn set(&mut self, id: usize, amount: i64) {
        if self.0.len() <= id {
            self.0.resize(id + 1, 0);
        }
        self.0[id] = amount;
    }

    pub fn add_to(&mut self, id: usize, amount: i64) {
        self.set(id, self.get(id).saturating_add(amount));
    }

    pub fn add(&mut self, other: &Self) {
        other.iter().for_each(|(id, more)| self.add_to(id, more));
    }

    fn raise_to(&mut self, other: &Self) {
        for (id, amount) in other.iter() {
            self.set(id, self.get(id).max(amount));
        }
    }

    /// The amounts above zero. The scheduler doesn't check a resource that a pod doesn't request.
    pub fn iter(&self) -> impl Iterator<Item = (usize, i64)> {
        let amounts = self.0.iter().copied().enumerate();
        amounts.filter(|&(_, amount)| amount > 0)
    }
}

/// Reads a quantity like `1500m` or `2Gi`, multiplied by ten to the power of `scale`.
fn quantity(text: &str, scale: i32) -> Option<i64> {
    let suffix_at = text.find(|c: char| c.is_ascii_alphabetic());
    let (number, suffix) = text.split_at(suffix_at.unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |suffixes: &[&str]| {
        (0..)
            .zip(suffixes)
            .find(|it| *it.1 == suffix)
            .map(|it| it.0)
    };
    let binary = position(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]);
    let decimal = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let (twos, tens): (i32, i32) = match (binary, decimal) {
        (Some(power), _) => (10 * power, 0),
        (_, Some(power)) => (0, 3 * (power - 3)),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    };
    let tens = tens.checked_add(scale - i32::try_from(fraction.len()).ok()?)?;
    let value = digits.checked_mul(1 << twos)?;
    let power = 10u128.checked_pow(tens.unsigned_abs())?;
    let value = if tens < 0 {
        value.div_ceil(power)
    } else {
        value.checked_mul(power)?
    };
    Some(i64::try_from(value).map_or(UNLIMITED, |value| value.min(UNLIMITED)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_every_notation_and_rounded_up() {
        for (text, scale, expected) in [
            ("2", 3, Some(2000)),
            ("1500m", 3, Some(1500)),
            ("1500m", 0, Some(2)),
            ("100u", 3, Some(1)),
            ("0.5", 3, Some(500)),
            ("1.5Gi", 0, Some(3 << 29)),
            ("129M", 0, Some(129_000_000)),
            ("12e3", 0, Some(12_000)),
            ("8E", 0, Some(UNLIMITED)),
            ("1e999", 0, None),
            ("-1", 0, None),
            ("much", 0, None),
        ] {
            assert_eq!(quantity(text, scale), expected, "{text}");
        }
    }
}
