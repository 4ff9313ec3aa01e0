//! Fetches the config: from the environment once, or from Parameter Store every minute.

use std::cell::RefCell;
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use steward_core::config::{Config, ConfigProblem, Environment, InUse, resolve};
use steward_core::failure::found;
use steward_core::names::Region;
use steward_core::{Cause, Failure, Result, iam};

use crate::aws::{Aws, SdkConfig, aws_failure};

const REREAD_AFTER: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone)]
struct Loaded {
    at: Timestamp,
    in_use: InUse,
}

pub struct ConfigSource {
    pub environment: Environment,
    loaded: RefCell<Option<Loaded>>,
}

impl ConfigSource {
    pub fn new(environment: Environment) -> Self {
        Self {
            environment,
            loaded: RefCell::new(None),
        }
    }

    /// Makes the next load read Parameter Store.
    pub fn expire(&self) {
        if let Some(loaded) = &mut *self.loaded.borrow_mut() {
            loaded.at = Timestamp::UNIX_EPOCH;
        }
    }

    /// The config to use, and what is wrong with the latest version.
    pub async fn load(
        &self,
        aws: &Aws,
        at: Timestamp,
    ) -> Result<(Rc<Config>, Option<ConfigProblem>)> {
        let setting = self.environment.config.as_deref();
        let parameter = setting
            .and_then(|text| text.trim().strip_prefix("ssm:"))
            .map(str::trim);
        let previous = self.loaded.borrow().clone();
        let loaded = match previous {
            Some(loaded) if parameter.is_none() || at < loaded.at + REREAD_AFTER => loaded,
            previous => {
                let previous = previous.map(|loaded| loaded.in_use);
                let document = match parameter {
                    Some(name) => {
                        // With no config to fall back on, a failure leaves a whole batch waiting
                        // for its visibility timeout.
                        let sdk = if previous.is_some() {
                            aws.own().clone()
                        } else {
                            aws.own_with_more_retries()
                        };
                        read_parameter(&sdk, name, &aws.home).await.map(Some)
                    }
                    None => Ok(setting.map(str::to_owned)),
                };
                let in_use = match (document, previous) {
                    (Ok(document), previous) => {
                        let resolved = resolve(&self.environment, document.as_deref(), &aws.home);
                        InUse::next(previous, resolved, self.environment.function)?
                    }
                    (Err(failure), Some(previous)) => previous.kept(failure),
                    (Err(failure), None) => return Err(failure),
                };
                Loaded { at, in_use }
            }
        };
        self.loaded.replace(Some(loaded.clone()));
        Ok((loaded.in_use.config, loaded.in_use.problem))
    }
}

async fn read_parameter(sdk: &SdkConfig, name: &str, region: &Region) -> Result<String> {
    let reply = aws_sdk_ssm::Client::new(sdk)
        .get_parameter()
        .name(name)
        .with_decryption(true)
        .send()
        .await;
    let reply = found(reply.map_err(|error| aws_failure(iam::GET_PARAMETER, error)))?;
    reply
        .and_then(|reply| reply.parameter?.value)
        .ok_or_else(|| {
            Failure::new(
                Cause::BadConfig,
                format!("CONFIG: Parameter Store in {region} has no {name}; create it"),
            )
        })
}
