//! A small cluster with its machines, for the histories. It knows the truth, and tells the healer
//! only what Kubernetes and EC2 would.

use jiff::{SignedDuration, Timestamp};
use steward_core::config::{NodeSettings, WhenStopped};
use steward_core::instance::{InstanceId, State};
use steward_core::ledger::Ledger;
use steward_core::{Cause, Failure};
use steward_nodes::lease::Lease;

use crate::facts::{Facts, Inspection, Machine, NodeSummary, Reboot, StatusChecks};
use crate::plan::{needs_ebs_checks, needs_machines, needs_nodes};

pub const ZONES: [&str; 2] = ["a", "b"];
const RENEW_EVERY: i64 = 10;
const START: i64 = 1_800_000_000;

/// What sets a machine apart, if anything.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    Spot,
    BareMetal,
    Ignored,
    ControlPlane,
    AutoMode,
    Untagged,
    Protected,
    WithLocalVolume,
    Vetoed,
    Hibernating,
    UnreadableMark,
    /// In no group, so EC2 recovers it when its host fails.
    Standalone,
}

/// What node-remover does with a stopped machine.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Remover {
    #[default]
    Fences,
    Ignores,
    /// Its config has a fault, so it does nothing at all.
    IsBroken,
}

/// Times are seconds from the start.
#[derive(Clone, Debug)]
pub struct Host {
    pub id: InstanceId,
    pub kind: Kind,
    pub zone: usize,
    pub launched: i64,
    /// How far its clock is behind.
    pub skew: i64,
    pub has_node: bool,
    pub renewed: i64,
    pub unknown_since: Option<i64>,
    pub back_since: Option<i64>,
    pub is_hung: bool,
    /// A reboot, a kubelet's restart or a partition of its own lasts until then.
    pub quiet_until: i64,
    /// From when to when a status check fails, and whether it is the host's.
    pub impaired: (i64, i64, bool),
    /// From when to when the attached-EBS check fails.
    pub ebs_impaired: (i64, i64),
    /// EC2 itself is rebooting or recovering it until then.
    pub restarting_until: i64,
    /// When the window of a scheduled reboot opened, and when EC2 calls the event completed.
    pub announced: Option<(i64, i64)>,
    pub switched_off: Option<SwitchedOff>,
}

#[derive(Clone, Copy, Debug)]
pub struct SwitchedOff {
    /// EC2 goes on saying `running` until then.
    pub shown_from: i64,
    pub off_from: i64,
}

#[derive(Debug, Default)]
pub struct World {
    pub now: i64,
    pub hosts: Vec<Host>,
    /// How long Kubernetes takes to call a kubelet silent.
    pub grace: i64,
    pub zone_cut_until: [i64; 2],
    /// No kubelet reaches the control plane until then.
    pub all_cut_until: i64,
    pub ec2_down_until: i64,
    pub remover: Remover,
    pub ledger: Ledger,
    pub version: u64,
}

pub fn time(seconds: i64) -> Timestamp {
    Timestamp::constant(START + seconds, 0)
}

impl Host {
    pub fn new(number: usize, kind: Kind, zone: usize, launched: i64) -> Self {
        Self {
            id: InstanceId::parse(&format!("i-{number:08x}")).unwrap(),
            kind,
            zone,
            launched,
            skew: 0,
            has_node: true,
            renewed: launched.max(0),
            unknown_since: None,
            back_since: None,
            is_hung: false,
            quiet_until: 0,
            impaired: (0, 0, false),
            ebs_impaired: (0, 0),
            restarting_until: i64::MIN,
            announced: None,
            switched_off: None,
        }
    }

    /// As EC2 shows it.
    pub fn state(&self, now: i64) -> State {
        match self.switched_off {
            Some(off) if now >= off.off_from.max(off.shown_from) => State::Stopped,
            Some(off) if now >= off.shown_from => State::Stopping,
            _ => State::Running,
        }
    }

    pub fn checks(&self, now: i64) -> StatusChecks {
        let (from, until, system) = self.impaired;
        let instance = (from..until).contains(&now);
        StatusChecks {
            instance,
            system: instance && system,
            attached_ebs: self.fails_ebs_check(now),
            reboots: Vec::from_iter(self.announced.map(|(opened, completed)| Reboot {
                not_before: time(opened),
                not_after: None,
                is_completed: now >= completed,
            })),
        }
    }

    pub fn fails_ebs_check(&self, now: i64) -> bool {
        let (from, until) = self.ebs_impaired;
        (from..until).contains(&now) && self.state(now) == State::Running
    }

    pub fn is_silent(&self, now: i64) -> bool {
        self.unknown_since.is_some() && now - self.renewed + self.skew > 40
    }

    fn summary(&self) -> NodeSummary {
        NodeSummary {
            name: self.id.to_string(),
            uid: String::new(),
            instance: self.id.clone(),
            zone: Some(ZONES[self.zone].into()),
            labels: [].into(),
            lease: Some(self.lease()),
            unknown_since: self.unknown_since.map(time),
            back_since: self.back_since.map(time),
            is_ready: self.unknown_since.is_none(),
            is_vetoed: self.kind == Kind::Vetoed,
            has_unreadable_mark: self.kind == Kind::UnreadableMark,
            is_karpenters: false,
            is_ignored: self.kind == Kind::Ignored,
            is_control_plane: self.kind == Kind::ControlPlane,
            is_auto_mode: self.kind == Kind::AutoMode,
        }
    }

    fn lease(&self) -> Lease {
        Lease {
            renewed: time(self.renewed - self.skew),
            duration: SignedDuration::from_secs(40),
        }
    }
}

impl World {
    /// Nothing new goes wrong meanwhile, so each kubelet is silent for a first part of it at most.
    pub fn wait(&mut self, seconds: i64) {
        self.now += seconds;
        for host in &mut self.hosts {
            let cut_until = self.zone_cut_until[host.zone].max(self.all_cut_until);
            let is_up = !host.is_hung && host.switched_off.is_none();
            let back_at = cut_until
                .max(host.quiet_until)
                .max(host.renewed + RENEW_EVERY);
            if is_up && self.now >= back_at {
                if back_at >= host.renewed + self.grace {
                    host.back_since = Some(back_at);
                }
                host.renewed = self.now - (self.now - back_at) % RENEW_EVERY;
                host.unknown_since = None;
            } else if self.now >= host.renewed + self.grace {
                (host.unknown_since, host.back_since) = (Some(host.renewed + self.grace), None);
            }
        }
    }

    pub fn with_nodes(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.has_node)
    }

    pub fn has_healthy_node(&self) -> bool {
        self.with_nodes()
            .any(|host| host.unknown_since.is_none() && host.state(self.now) == State::Running)
    }

    /// What `observe` would find, given the ledger that it read first.
    pub fn facts(&self, ledger: Ledger) -> Facts {
        let now = time(self.now);
        let oldest_lease = self
            .with_nodes()
            .map(Host::lease)
            .min_by_key(|lease| lease.renewed);
        let mut facts = Facts {
            ledger,
            oldest_lease,
            remover: match self.remover {
                Remover::Fences => Some(NodeSettings::default()),
                Remover::Ignores => Some(NodeSettings {
                    stopped: WhenStopped::Ignore,
                    ..NodeSettings::default()
                }),
                Remover::IsBroken => None,
            },
            ..Facts::default()
        };
        if needs_nodes(&facts, now) {
            facts.nodes = self.with_nodes().map(Host::summary).collect();
        }
        for (id, _) in needs_machines(&facts, now) {
            if self.now < self.ec2_down_until {
                facts
                    .machines
                    .insert(id, Err(Failure::new(Cause::Unavailable, "")));
                continue;
            }
            let host = self.host(&id);
            let machine = Machine {
                state: host.state(self.now),
                launched: time(host.launched),
                is_tagged: host.kind != Kind::Untagged,
                can_stop: host.kind != Kind::Spot,
                can_hibernate: host.kind == Kind::Hibernating,
                is_in_group: host.kind != Kind::Standalone,
                can_recover: true,
                is_bare_metal: host.kind == Kind::BareMetal,
                is_managed: false,
            };
            let inspection = Inspection {
                local_volume: (host.kind == Kind::WithLocalVolume).then(String::new),
                is_protected: host.kind == Kind::Protected,
                has_healthy_peer: self.has_healthy_node(),
            };
            facts.checks.insert(id.clone(), Ok(host.checks(self.now)));
            facts.inspections.insert(id.clone(), Ok(inspection));
            facts.machines.insert(id, Ok(Some(machine)));
        }
        let ebs_check = |node: &NodeSummary| {
            let fails = self.host(&node.instance).fails_ebs_check(self.now);
            (node.instance.clone(), Ok(fails))
        };
        facts.ebs_checks = needs_ebs_checks(&facts, now)
            .into_iter()
            .map(ebs_check)
            .collect();
        facts
    }

    pub fn host(&self, id: &InstanceId) -> &Host {
        self.hosts.iter().find(|host| host.id == *id).unwrap()
    }
}
