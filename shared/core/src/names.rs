//! AWS names, validated once so that the rest of the code can put them in URLs and comparisons.

use std::fmt;
use std::str::FromStr;

/// The prefix and partition of each region outside the partition `aws`. The SDK has this table too,
/// but doesn't expose it, and a config must be validated without the SDK.
const PARTITIONS: [(&str, &str); 7] = [
    ("cn", "aws-cn"),
    ("eu-isoe", "aws-iso-e"),
    ("eusc-de", "aws-eusc"),
    ("us-gov", "aws-us-gov"),
    ("us-iso", "aws-iso"),
    ("us-isob", "aws-iso-b"),
    ("us-isof", "aws-iso-f"),
];

fn partition_of(area: &str) -> Option<&'static str> {
    let is_country_or_continent = area.len() == 2 && area.bytes().all(|it| it.is_ascii_lowercase());
    let special = PARTITIONS.iter().find(|(prefix, _)| *prefix == area);
    let special = special.map(|(_, partition)| *partition);
    special.or(is_country_or_continent.then_some("aws"))
}

fn is_direction(word: &str) -> bool {
    let rest = word.strip_prefix("north").or(word.strip_prefix("south"));
    !word.is_empty() && ["", "east", "west", "central"].contains(&rest.unwrap_or(word))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the text has the form of an account ID.
pub fn is_account(text: &str) -> bool {
    text.len() == 12 && is_number(text)
}

/// A region's name, as `AREA-DIRECTION-NUMBER`. The form is checked rather than a list, so that a
/// new region needs no new release.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    name: String,
    partition: &'static str,
}

impl Region {
    pub fn as_str(&self) -> &str {
        &self.name
    }

    /// Like `aws` or `aws-cn`.
    pub fn partition(&self) -> &'static str {
        self.partition
    }

    /// Whether an availability, Local or Wavelength zone lies in this region.
    pub fn has_zone(&self, zone: &str) -> bool {
        zone.strip_prefix(&self.name)
            .is_some_and(|rest| rest.starts_with(|next: char| !next.is_ascii_digit()))
    }
}

impl FromStr for Region {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let partition = match text.rsplitn(3, '-').collect::<Vec<_>>()[..] {
            [number, direction, area] if is_number(number) && is_direction(direction) => {
                partition_of(area)
            }
            _ => None,
        };
        let not_a_region = || format!("{text:?} is not an AWS region; write one like eu-west-1");
        Ok(Self {
            name: text.to_owned(),
            partition: partition.ok_or_else(not_a_region)?,
        })
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The fields of `arn:partition:service:region:account:resource`.
pub struct Arn<'a> {
    pub partition: &'a str,
    pub service: &'a str,
    /// Empty for a global service.
    pub region: &'a str,
    pub account: &'a str,
    /// All the rest, colons included.
    pub resource: &'a str,
}

impl<'a> Arn<'a> {
    /// `None` unless the text is an ARN with an account ID.
    pub fn parse(text: &'a str) -> Option<Self> {
        match text.splitn(6, ':').collect::<Vec<_>>()[..] {
            ["arn", partition, service, region, account, resource] if is_account(account) => {
                Some(Self {
                    partition,
                    service,
                    region,
                    account,
                    resource,
                })
            }
            _ => None,
        }
    }
}

/// An IAM role to assume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Role {
    /// As the config gives it, path included.
    pub arn: String,
    pub account: String,
    /// What the role's trust policy requires of callers.
    pub external_id: Option<String>,
}

impl Role {
    /// A role's name is unique in its account, whatever its path or letter case.
    pub fn is(&self, other: &Self) -> bool {
        self.account == other.account && self.name().eq_ignore_ascii_case(other.name())
    }

    /// Without the path.
    pub fn name(&self) -> &str {
        self.arn.rsplit('/').next().unwrap_or_default()
    }

    /// The form that aws-auth needs.
    pub fn arn_without_path(&self) -> String {
        let before_path = self.arn.split('/').next().unwrap_or_default();
        format!("{before_path}/{}", self.name())
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_role = |path: &str| {
            path.starts_with("role/")
                && !path.ends_with('/')
                && path
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "+=,.@_-/".contains(c))
        };
        match Arn::parse(text) {
            Some(Arn {
                service: "iam",
                region: "",
                account,
                resource,
                ..
            }) if is_role(resource) => Ok(Self {
                arn: text.to_owned(),
                account: account.to_owned(),
                external_id: None,
            }),
            _ => Err(format!(
                "{text:?} is not an IAM role's ARN; write it like \
                 arn:aws:iam::111122223333:role/NAME"
            )),
        }
    }
}

/// A cluster as a user names it: by name alone, or by ARN.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterName {
    pub name: String,
    /// The region and account are known only from an ARN.
    pub region: Option<Region>,
    pub account: Option<String>,
}

impl FromStr for ClusterName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, region, account) = match Arn::parse(text) {
            Some(Arn {
                service: "eks",
                partition,
                region,
                account,
                resource,
            }) => {
                let region: Region = region.parse()?;
                if region.partition() != partition {
                    return Err(format!(
                        "{region} is in the partition {}; correct the ARN",
                        region.partition()
                    ));
                }
                (
                    resource.strip_prefix("cluster/").unwrap_or_default(),
                    Some(region),
                    Some(account.to_owned()),
                )
            }
            _ => (text, None, None),
        };
        // Dots are for kOps, whose clusters are named like hosts.
        let is_name = name.len() <= 100
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !is_name {
            return Err(format!(
                "{text:?} is neither a cluster's name (up to 100 letters, digits, - and _) nor an \
                 ARN like arn:aws:eks:eu-west-1:111122223333:cluster/NAME"
            ));
        }
        Ok(Self {
            name: name.to_owned(),
            region,
            account,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn region(text: &str) -> Region {
        text.parse().unwrap()
    }

    #[test]
    fn a_region_is_in_its_partition() {
        for (name, partition) in [
            ("eu-west-1", "aws"),
            ("ap-southeast-7", "aws"),
            ("cn-northwest-1", "aws-cn"),
            ("us-gov-west-1", "aws-us-gov"),
            ("eusc-de-east-1", "aws-eusc"),
            ("us-iso-east-1", "aws-iso"),
            ("us-isob-east-1", "aws-iso-b"),
            ("eu-isoe-west-1", "aws-iso-e"),
            ("us-isof-south-1", "aws-iso-f"),
        ] {
            assert_eq!(region(name).partition(), partition, "{name}");
        }
    }

    #[test]
    fn zones_and_typos_are_not_regions() {
        for text in [
            "us-east-1a",
            "us-east",
            "US-EAST-1",
            "eu-wset-1",
            "eu-west-+1",
            "eusc-de-east-1a",
            "eusc-east-1",
            "us-gvo-west-1",
            "us-west-2-lax-1",
            "fips-us-east-1",
            "aws-global",
            "us--1",
            "",
            "us-east-1.example.com",
        ] {
            assert!(text.parse::<Region>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_zone_belongs_to_one_region() {
        assert!(region("us-west-2").has_zone("us-west-2a"));
        assert!(region("us-west-2").has_zone("us-west-2-lax-1a"));
        assert!(!region("us-west-2").has_zone("us-west-20a"));
        assert!(!region("us-west-2").has_zone(""));
    }

    #[test]
    fn a_role_is_the_same_under_any_path() {
        let with_path: Role = "arn:aws:iam::111122223333:role/team/Reader"
            .parse()
            .unwrap();
        assert!(with_path.is(&"arn:aws:iam::111122223333:role/reader".parse().unwrap()));
        assert_eq!(
            with_path.arn_without_path(),
            "arn:aws:iam::111122223333:role/Reader"
        );
    }
}
