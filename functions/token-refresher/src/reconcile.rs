//! One target: observe, plan, execute, and look again if another run wrote first.

use std::time::Duration;

use jiff::Timestamp;
use steward_access::fleet::Connection;
use steward_access::{Context, requeue};
use steward_core::{Failure, Requeue, Result};

use crate::clashes::Clashes;
use crate::execute::{Executor, Pacer};
use crate::store::VersionCache;
use crate::target::Target;
use crate::validity::Expiries;
use crate::{observe, plan};

/// Before each further look at a destination that another run wrote first. The second is long,
/// because Secrets Manager's reads may lag behind its writes.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

/// What a process keeps from one run to the next.
#[derive(Default)]
pub struct Memory {
    pub versions: VersionCache,
    pub expiries: Expiries,
    pub pacer: Pacer,
}

/// What all the targets of a run share.
pub struct Run<'a> {
    pub context: &'a Context<'a>,
    pub memory: &'a Memory,
    pub clashes: Clashes<'a>,
}

/// The writes to one destination that failed because it had changed since it was read.
#[derive(Default)]
struct Conflicts(Vec<Failure>);

impl Conflicts {
    /// Turns a conflict into another look, for as long as there are pauses left.
    fn requeue(&mut self, result: Result<Requeue>) -> Result<Requeue> {
        match (result, PAUSES.get(self.0.len())) {
            (Err(failure), Some(pause)) if failure.is_outdated() => {
                self.0.push(failure);
                Ok(Requeue::After(*pause))
            }
            (result, _) => result,
        }
    }
}

impl Run<'_> {
    /// Reconciles the target until it is done or has failed. Each target goes round the loop alone,
    /// so that a slow destination delays no other's retry.
    pub async fn publish(
        &self,
        connection: &Connection,
        target: &Target<'_>,
        executor: &Executor<'_>,
    ) -> Result<()> {
        self.clashes.refuse(&self.memory.versions, target).await?;

        let round = async |items: &mut [Conflicts]| {
            let result = self.reconcile(connection, target, executor).await;
            let requeue = |conflicts: &mut Conflicts| conflicts.requeue(result.clone());
            items.iter_mut().map(requeue).collect()
        };
        let (items, patience) = (vec![Conflicts::default()], PAUSES.iter().sum());
        let mut finished = requeue::repeat(items, patience, self.context.deadline, round).await;
        match finished.pop() {
            Some((_, Err(failure))) => Err(failure),
            // There was no time for another look, so the last conflict stands.
            Some((mut conflicts, Ok(Requeue::After(_)))) => conflicts.0.pop().map_or(Ok(()), Err),
            Some((_, Ok(Requeue::Done))) | None => Ok(()),
        }
    }

    async fn reconcile(
        &self,
        connection: &Connection,
        target: &Target<'_>,
        executor: &Executor<'_>,
    ) -> Result<Requeue> {
        let Self {
            context, memory, ..
        } = *self;
        // Called as soon as anything is known, since the deadline may end this at any wait.
        let note_expiry = |expires: Option<Timestamp>| {
            let cluster = target.source.cluster;
            memory.expiries.note(cluster, &target.address, expires);
        };

        let snapshot = observe::destination(context, &memory.versions, target).await?;
        note_expiry(snapshot.content(target).expires());
        let facts = observe::facts(context, connection, target, &snapshot).await;
        if facts.is_revoked {
            note_expiry(None);
        }

        let steps = plan::steps(target, &facts, context.now());

        let executed = executor.execute(target, &snapshot, steps, note_expiry);
        executed.await
    }
}

#[cfg(test)]
mod tests {
    use steward_core::Cause;

    use super::*;

    #[test]
    fn a_conflict_gets_two_more_looks_and_another_failure_gets_none() {
        let failed = |cause| Err(Failure::new(cause, "no"));
        let mut conflicts = Conflicts::default();
        let mut after = |cause| conflicts.requeue(failed(cause));
        assert_eq!(after(Cause::Unavailable), failed(Cause::Unavailable));
        assert_eq!(after(Cause::Conflict), Ok(Requeue::After(PAUSES[0])));
        assert_eq!(after(Cause::NotFound), Ok(Requeue::After(PAUSES[1])));
        assert_eq!(after(Cause::Conflict), failed(Cause::Conflict));
    }
}
