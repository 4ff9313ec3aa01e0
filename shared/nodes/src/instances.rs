//! Describes instances in as few calls as freshness allows. EC2 accepts only about 20 calls a
//! second from an account in a region, so concurrent callers share a call, even across clusters.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use futures::future::join_all;
use steward_access::driver::when_slow;
use steward_core::Result;
use steward_core::config::RegionAndRole;
use steward_core::instance::{Instance, InstanceId, State};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::cluster::IndexedCluster;
use crate::ec2::{self, Descriptions, Extract, InstanceZones};

/// Describes the instances without sharing calls, for a caller that reads them only once.
pub async fn describe<T: Clone>(
    ec2: &ec2::Client,
    wanted: &InstanceZones,
    extract: Extract<'_, T>,
) -> Descriptions<T> {
    let reader = InstanceReader::new(ec2.clone(), extract);
    reader.get_all(wanted).await
}

/// The [`Instances`] of each region and role, for one invocation.
#[derive(Default)]
pub struct InstanceReaders(RefCell<HashMap<RegionAndRole, Rc<Instances>>>);

impl InstanceReaders {
    pub fn instances_of(&self, opened: &IndexedCluster) -> Rc<Instances> {
        let mut all = self.0.borrow_mut();
        let own = all.entry(opened.connection.cluster.region_and_role());
        own.or_insert_with(|| Instances::new(opened.ec2.clone(), ec2::BASIC_FACTS).into())
            .clone()
    }
}

pub type Instances = InstanceReader<'static, Instance>;

pub struct InstanceReader<'a, T> {
    client: ec2::Client,
    extract: Extract<'a, T>,
    answers: RefCell<HashMap<InstanceId, CachedAnswer<T>>>,
    /// The instances that the next call will describe.
    queued: RefCell<InstanceZones>,
    zones: RefCell<HashMap<InstanceId, String>>,
    /// A call has failed in the way that all do while a zone is disrupted. Each zone then gets its
    /// own calls, so that no answer ages while it waits for the zone that hangs.
    is_disrupted: Cell<bool>,
    calling: Mutex<()>,
    calling_zone: RefCell<HashMap<Option<String>, Rc<Mutex<()>>>>,
}

struct CachedAnswer<T> {
    /// When the call was sent. For a failure, when the call ended, so that its waiters share it.
    at: Instant,
    instance: Result<Option<(State, T)>>,
}

impl<'a, T: Clone> InstanceReader<'a, T> {
    fn new(client: ec2::Client, extract: Extract<'a, T>) -> Self {
        let (answers, queued, zones, is_disrupted, calling, calling_zone) = Default::default();
        Self {
            client,
            extract,
            answers,
            queued,
            zones,
            is_disrupted,
            calling,
            calling_zone,
        }
    }

    /// Adds the instance to the next call. Its zone matters while another zone is disrupted.
    pub fn enqueue(&self, id: &InstanceId, zone: Option<&str>) {
        let mut zones = self.zones.borrow_mut();
        zones.extend(zone.map(|zone| (id.clone(), zone.to_owned())));
        if !self.is_terminated(id) {
            let zone = zones.get(id).cloned();
            self.queued.borrow_mut().insert(id.clone(), zone);
        }
    }

    /// Describes these instances early, in one call. That saves a later call for each that is
    /// terminated, since that state is final.
    pub async fn prefetch(&self, ids: impl IntoIterator<Item = &InstanceId>) {
        let ids: Vec<_> = ids.into_iter().collect();
        ids.iter().for_each(|id| self.enqueue(id, None));
        let _only_caller = self.calling.lock().await;
        let unanswered = ids.into_iter().find(|id| !self.is_terminated(id));
        if let Some(id) = unanswered.filter(|_| !self.is_disrupted.get()) {
            self.call(id, None).await;
        }
    }

    /// The instance, from a call sent at `since` or later. `None` if EC2 doesn't know it.
    pub async fn get(&self, id: &InstanceId, since: Instant) -> Result<Option<T>> {
        loop {
            if let Some(answer) = self.answer(id, since) {
                return answer;
            }
            self.enqueue(id, None);
            when_slow(self.join_next_call(id, since), async {}).await;
        }
    }

    pub async fn get_all(&self, wanted: &InstanceZones) -> Descriptions<T> {
        let (since, mut by_zone) = (Instant::now(), BTreeMap::<_, Vec<_>>::new());
        for (id, zone) in wanted {
            self.enqueue(id, zone.as_deref());
            by_zone.entry(zone).or_default().push(id);
        }
        let described = RefCell::new(Descriptions::new());
        let zones = by_zone.into_values().map(async |ids| {
            for id in ids {
                let answer = self.get(id, since).await;
                described.borrow_mut().insert(id.clone(), answer);
            }
        });
        join_all(zones).await;
        described.into_inner()
    }

    async fn join_next_call(&self, id: &InstanceId, since: Instant) {
        if self.is_disrupted.get() {
            let zone = self.zones.borrow().get(id).cloned();
            let calling = self.zone_lock(zone.clone());
            let _only_caller = calling.lock().await;
            if self.answer(id, since).is_none() {
                self.call(id, Some(&zone)).await;
            }
        } else {
            let _only_caller = self.calling.lock().await;
            if self.answer(id, since).is_none() && !self.is_disrupted.get() {
                self.call(id, None).await;
            }
        }
    }

    fn zone_lock(&self, zone: Option<String>) -> Rc<Mutex<()>> {
        Rc::clone(self.calling_zone.borrow_mut().entry(zone).or_default())
    }

    fn is_terminated(&self, id: &InstanceId) -> bool {
        let answers = self.answers.borrow();
        let instance = answers.get(id).map(|answer| &answer.instance);
        matches!(instance, Some(Ok(Some((State::Terminated, _)))))
    }

    fn answer(&self, id: &InstanceId, since: Instant) -> Option<Result<Option<T>>> {
        let answers = self.answers.borrow();
        let CachedAnswer { at, instance } = answers.get(id)?;
        let without_state = || Ok(instance.clone()?.map(|(_, extracted)| extracted));
        (*at >= since || self.is_terminated(id)).then(without_state)
    }

    /// Describes `own`, and as many queued instances as fit in the call: those of `only_zone`, or
    /// else any.
    async fn call(&self, own: &InstanceId, only_zone: Option<&Option<String>>) {
        let (wanted, sent) = (self.dequeue(own, only_zone), Instant::now());
        let ids: Vec<_> = wanted.keys().collect();
        let extract = |instance: Instance, all: &_| (instance.state, (self.extract)(instance, all));
        // The SDK's futures are large, and every step that may call EC2 would otherwise hold one.
        let described = if only_zone.is_some() {
            Box::pin(ec2::by_id(&self.client, ids, &extract)).await
        } else {
            let found = Box::pin(ec2::by_filter(&self.client, &ids, &extract)).await;
            if found.as_ref().is_err_and(ec2::may_be_zonal_outage) {
                self.is_disrupted.set(true);
                return wanted.keys().for_each(|id| self.enqueue(id, None));
            }
            ec2::answers(&ids, &found)
        };
        for (id, instance) in described {
            let at = if instance.is_ok() {
                sent
            } else {
                Instant::now()
            };
            let answer = CachedAnswer { at, instance };
            self.answers.borrow_mut().insert(id, answer);
        }
    }

    fn dequeue(&self, own: &InstanceId, only_zone: Option<&Option<String>>) -> InstanceZones {
        let mut wanted = self.queued.borrow_mut();
        let own = (own.clone(), wanted.remove(own).flatten());
        let others = wanted.extract_if(.., |_, zone| only_zone.is_none_or(|only| only == zone));
        let all = [own].into_iter().chain(others);
        all.take(ec2::MAX_IDS_PER_CALL).collect()
    }
}
