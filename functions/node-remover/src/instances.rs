//! Asks EC2 about instances, in as few calls as fresh answers allow. EC2 takes only about 20 calls
//! a second from an account in a region, so those who ask at the same time share one, even across
//! clusters.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use steward_core::Result;
use steward_core::instance::{Instance, InstanceId, State};
use steward_core::names::{Region, Role};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::ec2;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// The [`Instances`] of each region and role, for one invocation.
#[derive(Default)]
pub struct Accounts(RefCell<HashMap<Place, Rc<Instances>>>);

type Place = (Region, Option<Role>);

impl Accounts {
    pub fn instances_of(&self, opened: &IndexedCluster) -> Rc<Instances> {
        let cluster = &opened.connection.cluster;
        let mut all = self.0.borrow_mut();
        let own = all.entry((cluster.region.clone(), cluster.role.clone()));
        own.or_insert_with(|| Instances::new(opened.ec2.clone()).into())
            .clone()
    }
}

pub struct Instances {
    client: ec2::Client,
    answers: RefCell<HashMap<InstanceId, Answer>>,
    /// Those that the next call will ask about.
    wanted: RefCell<ec2::Wanted>,
    zones: RefCell<HashMap<InstanceId, String>>,
    /// A call has failed as all do while a zone is disrupted. Each zone is then asked by itself, so
    /// that no answer ages while it waits for the one that hangs.
    is_disrupted: Cell<bool>,
    calling: Mutex<()>,
    calling_zone: RefCell<HashMap<Option<String>, Rc<Mutex<()>>>>,
}

struct Answer {
    asked: Instant,
    instance: Result<Option<Instance>>,
}

impl Instances {
    fn new(client: ec2::Client) -> Self {
        let (answers, wanted, zones, is_disrupted, calling, calling_zone) = Default::default();
        Self {
            client,
            answers,
            wanted,
            zones,
            is_disrupted,
            calling,
            calling_zone,
        }
    }

    /// Has the next call ask about this one too. Its zone matters while another is disrupted.
    pub fn want(&self, id: &InstanceId, zone: Option<&str>) {
        let mut zones = self.zones.borrow_mut();
        zones.extend(zone.map(|zone| (id.clone(), zone.to_owned())));
        if self.answer(id, Instant::now()).is_none() {
            self.wanted
                .borrow_mut()
                .insert(id.clone(), zones.get(id).cloned());
        }
    }

    /// What EC2 says when asked at `since` or later. `None` is an instance that it doesn't know.
    pub async fn get(&self, id: &InstanceId, since: Instant) -> Result<Option<Instance>> {
        loop {
            if let Some(answer) = self.answer(id, since) {
                return answer;
            }
            let zone = self.zones.borrow().get(id).cloned();
            self.wanted.borrow_mut().insert(id.clone(), zone.clone());
            if self.is_disrupted.get() {
                let calling = self
                    .calling_zone
                    .borrow_mut()
                    .entry(zone.clone())
                    .or_default()
                    .clone();
                let _turn = calling.lock().await;
                if self.answer(id, since).is_none() {
                    self.ask_zone(id, &zone).await;
                }
            } else {
                let _turn = self.calling.lock().await;
                if self.answer(id, since).is_none() && !self.is_disrupted.get() {
                    self.ask(id).await;
                }
            }
        }
    }

    /// `terminated` is final, so that answer never gets old.
    fn answer(&self, id: &InstanceId, since: Instant) -> Option<Result<Option<Instance>>> {
        let answers = self.answers.borrow();
        let Answer { asked, instance } = answers.get(id)?;
        let is_final = matches!(
            instance,
            Ok(Some(Instance {
                state: State::Terminated,
                ..
            }))
        );
        (is_final || *asked >= since).then(|| instance.clone())
    }

    /// One call's worth, since the first answers would age while further calls were made.
    fn take_wanted(
        &self,
        own: &InstanceId,
        in_zone: impl Fn(&Option<String>) -> bool,
    ) -> ec2::Wanted {
        let mut wanted = self.wanted.borrow_mut();
        let own = (own.clone(), wanted.remove(own).flatten());
        let others = wanted.extract_if(.., |_, zone| in_zone(zone));
        [own]
            .into_iter()
            .chain(others)
            .take(ec2::IDS_IN_A_CALL)
            .collect()
    }

    async fn ask(&self, own: &InstanceId) {
        let (wanted, asked) = (self.take_wanted(own, |_| true), Instant::now());
        let ids: Vec<_> = wanted.keys().collect();
        // The SDK's futures are large, and every step that may ask would otherwise hold one.
        let found = Box::pin(ec2::by_filter(&self.client, &ids, ec2::USUAL)).await;
        if found.as_ref().is_err_and(ec2::may_be_one_zones_fault) {
            self.is_disrupted.set(true);
            self.wanted.borrow_mut().extend(wanted);
        } else {
            self.note(asked, ec2::answers(&ids, &found));
        }
    }

    async fn ask_zone(&self, own: &InstanceId, zone: &Option<String>) {
        let (wanted, asked) = (self.take_wanted(own, |other| other == zone), Instant::now());
        let described = Box::pin(ec2::by_id(
            &self.client,
            wanted.keys().collect(),
            ec2::USUAL,
        ))
        .await;
        self.note(asked, described);
    }

    fn note(&self, asked: Instant, described: ec2::Described) {
        let answer = |(id, instance)| (id, Answer { asked, instance });
        self.answers
            .borrow_mut()
            .extend(described.into_iter().map(answer));
    }
}
