//! The public address of an AWS service, by the SDK's own rules for each region.
//!
//! Some addresses are identifiers and are never called: EKS accepts a token only for the standard
//! STS host. So the resolver is given only the region, whatever endpoint override, FIPS or
//! dual-stack setting the function's own calls follow.

use aws_sdk_sts::config::endpoint::{DefaultResolver, EndpointFuture, Params, ResolveEndpoint};
use futures::FutureExt;
use steward_core::names::Region;
use steward_core::{Cause, Failure, Result};

/// Like `https://sts.eu-west-1.amazonaws.com`.
pub fn sts(region: &Region) -> Result<String> {
    let params = Params::builder().region(region.as_str()).build();
    let params = params.map_err(|_| unknown(region))?;
    resolved(region, DefaultResolver::new().resolve_endpoint(&params))
}

/// The URL from a service's default resolver, which only reads tables and so is ready at once.
pub fn resolved(region: &Region, endpoint: EndpointFuture<'_>) -> Result<String> {
    let endpoint = endpoint.now_or_never().and_then(Result::ok);
    let url = endpoint.map(|endpoint| endpoint.url().to_owned());
    url.ok_or_else(|| unknown(region))
}

pub fn unknown(region: &Region) -> Failure {
    let message = format!("the AWS SDK has no endpoint in {region}; check the region's name");
    Failure::new(Cause::BadConfig, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sts_is_regional_and_under_its_partitions_suffix() {
        for (region, suffix) in [
            ("us-east-1", "amazonaws.com"),
            ("us-gov-west-1", "amazonaws.com"),
            ("cn-northwest-1", "amazonaws.com.cn"),
            ("eusc-de-east-1", "amazonaws.eu"),
            ("us-iso-east-1", "c2s.ic.gov"),
            ("us-isob-east-1", "sc2s.sgov.gov"),
            ("eu-isoe-west-1", "cloud.adc-e.uk"),
            ("us-isof-south-1", "csp.hci.ic.gov"),
            // One that is newer than the SDK.
            ("eu-northwest-9", "amazonaws.com"),
        ] {
            let url = sts(&region.parse().unwrap());
            assert_eq!(url, Ok(format!("https://sts.{region}.{suffix}")));
        }
    }
}
