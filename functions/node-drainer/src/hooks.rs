//! What a process remembers of hooks, so that it needn't send a heartbeat on every pass. Forgetting
//! is safe: it only means a heartbeat sooner.

use std::cell::RefCell;
use std::collections::HashMap;

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use steward_access::Context;
use steward_nodes::event::{Event, Hook};
use steward_nodes::message::Message;

use crate::observe;
use crate::plan::notice::{HookFacts, hook_of};

/// How long a time-out, or a heartbeat, is remembered.
const REMEMBER_FOR: SignedDuration = SignedDuration::from_mins(5);
/// The same for a time-out that could not be read.
const ASK_AGAIN_AFTER: SignedDuration = SignedDuration::from_mins(1);

#[derive(Default)]
pub struct Hooks {
    /// The last that Auto Scaling took, by the action's token.
    heartbeats: RefCell<HashMap<String, Timestamp>>,
    timeouts: RefCell<HashMap<HookId, Timeout>>,
}

/// Its account, region, group and name.
type HookId = [String; 4];

struct Timeout {
    length: Option<SignedDuration>,
    expires: Timestamp,
}

fn id(event: &Event, hook: &Hook) -> HookId {
    [
        &event.account,
        event.region.as_str(),
        &hook.group,
        &hook.name,
    ]
    .map(str::to_owned)
}

impl Hooks {
    pub fn facts(&self, message: &Message) -> HookFacts {
        let Some(hook) = hook_of(message) else {
            return HookFacts::default();
        };
        let timeouts = self.timeouts.borrow();
        HookFacts {
            last_heartbeat: self.heartbeats.borrow().get(&hook.token).copied(),
            timeout: timeouts
                .get(&id(&message.event, hook))
                .and_then(|it| it.length),
        }
    }

    pub fn note_heartbeat(&self, hook: &Hook, at: Timestamp) {
        let mut heartbeats = self.heartbeats.borrow_mut();
        heartbeats.retain(|_, sent| at.duration_since(*sent) < REMEMBER_FOR);
        heartbeats.insert(hook.token.clone(), at);
    }

    pub fn note_end(&self, hook: &Hook) {
        self.heartbeats.borrow_mut().remove(&hook.token);
    }

    /// Reads the time-outs that are not known, once for each hook however many instances it holds.
    pub async fn learn_timeouts(&self, context: &Context<'_>, messages: &[Message]) {
        let now = context.now();
        self.timeouts.borrow_mut().retain(|_, it| now < it.expires);
        let hooks = messages
            .iter()
            .filter_map(|it| Some((&it.event, hook_of(it)?)));
        let unknown: HashMap<_, _> = hooks
            .map(|(event, hook)| (id(event, hook), (event, hook)))
            .filter(|(id, _)| !self.timeouts.borrow().contains_key(id))
            .collect();
        let reads = unknown.into_iter().map(async |(id, (event, hook))| {
            let read = observe::heartbeat_timeout(context, event, hook);
            let length = context
                .deadline
                .bound(read)
                .await
                .unwrap_or_else(|failure| {
                    tracing::warn!(reason = %failure, "each pass will send a heartbeat");
                    None
                });
            let expires = now + length.map_or(ASK_AGAIN_AFTER, |_| REMEMBER_FOR);
            self.timeouts
                .borrow_mut()
                .insert(id, Timeout { length, expires });
        });
        join_all(reads).await;
    }
}
