//! Reads what the plans need. Nothing here writes, or reports a failure.

use std::rc::Rc;

use jiff::Timestamp;
use steward_access::Context;
use steward_access::endpoint::Lookup;
use steward_access::fleet::Connection;
use steward_core::config::{Cluster, KubernetesStore, Store};
use steward_core::{Cause, Failure, Result};

use crate::login;
use crate::place::Place;
use crate::plan::{self, Facts, Suspect, namesake};
use crate::store::{Content, Owner, Snapshot, VersionCache, kubernetes, secrets_manager};
use crate::target::Target;

/// Reads the destination. Fails if it is not ours, or can't take a token.
pub async fn destination<'a>(
    context: &Context<'_>,
    versions: &VersionCache,
    target: &Target<'a>,
) -> Result<Snapshot<'a>> {
    Ok(match &target.destination.store {
        Store::SecretsManager(store) => {
            let client = secrets_manager::client(&context.fleet.aws, store).await?;
            let snapshot = secrets_manager::read(client, versions, target, store).await?;
            Snapshot::SecretsManager(snapshot.into())
        }
        Store::Kubernetes(store) => {
            let host = host(context, target, store).await?;
            let snapshot = kubernetes::read(host, target, store).await?;
            Snapshot::Kubernetes(snapshot.into())
        }
    })
}

/// The cluster that holds the Secret.
pub async fn host(
    context: &Context<'_>,
    target: &Target<'_>,
    store: &KubernetesStore,
) -> Result<Rc<Connection>> {
    let cluster = store.hub.as_ref().unwrap_or(target.source.cluster);
    let inactive = || Failure::new(Cause::Unavailable, format!("{cluster} is not active"));
    context.connect(cluster).await?.ok_or_else(inactive)
}

/// All that decides whether the destination is written.
pub async fn facts(
    context: &Context<'_>,
    source: &Connection,
    target: &Target<'_>,
    snapshot: &Snapshot<'_>,
) -> Facts {
    let content = snapshot.content(target);
    let is_revoked = match plan::token_to_verify(target, &content, context.now()) {
        Some(token) => login::is_refused(source, target.source.identity, token).await,
        None => false,
    };
    let only_identity_changed = match &content {
        Content::Outdated(token) => snapshot.differs_only_in_identity(target, token),
        _ => false,
    };
    let discoveries = context.config.discoveries.iter();
    let unlisted = discoveries.filter(|discovery| !context.fleet.has_listed(discovery));
    Facts {
        content,
        is_revoked,
        only_identity_changed,
        is_endpoint_old: source.is_endpoint_old(context.now()),
        lacks_kms_key: snapshot.lacks_kms_key(),
        possible_namesake: namesake::possible(target, &context.config.tokens, unlisted),
    }
}

/// Looks up one suspect after another, until one turns out to clash with the target.
pub async fn first_confirmed<'a>(
    context: &Context<'_>,
    target: &Target<'_>,
    suspects: impl Iterator<Item = Suspect<'a>>,
) -> Option<&'a Cluster> {
    for suspect in suspects {
        let lookup = context.fleet.connect(suspect.cluster).await;
        let endpoint = match &lookup {
            Ok(Lookup::Active(found)) => Ok(Some(&found.endpoint)),
            Ok(Lookup::Unselected | Lookup::Inactive(_)) => Ok(None),
            Err(failure) => Err(failure),
        };
        if suspect.is_confirmed(target, endpoint) {
            return Some(suspect.cluster);
        }
    }
    None
}

/// When the token at the place expires, if this stack wrote it. Nobody misses the token of a
/// cluster that has gone.
pub async fn expiry(
    context: &Context<'_>,
    versions: &VersionCache,
    place: &Place,
) -> Result<Option<Timestamp>> {
    let connect = async |cluster: &Cluster| match context.fleet.connect(cluster).await {
        Ok(Lookup::Active(connection)) => Ok(Some(connection)),
        Err(failure) if failure.cause != Cause::NoSuchCluster => Err(failure),
        _ => Ok(None),
    };
    let Some(source) = connect(&place.cluster).await? else {
        return Ok(None);
    };
    let owner = Owner {
        stack: context.stack,
        cluster: &source.endpoint.id,
    };
    match &place.store {
        Store::SecretsManager(store) => {
            let client = secrets_manager::client(&context.fleet.aws, store).await?;
            secrets_manager::expiry(&client, versions, &place.name, |it| it == owner).await
        }
        Store::Kubernetes(store) => {
            let host = store.hub.as_ref().unwrap_or(&place.cluster);
            match connect(host).await? {
                Some(host) => kubernetes::expiry(&host, store, &place.name, owner).await,
                None => Ok(None),
            }
        }
    }
}
