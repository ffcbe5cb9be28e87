//! Who a request is from, as far as the proxy can know.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, ensure};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};
use sealpipe_producer::mcp::{Caller, Telemetry};

const DEFAULT_TENANT: &str = "default";

/// Written as `header:NAME`, or as any other text for a fixed value.
#[derive(Clone)]
pub enum Identity {
    Fixed(String),
    Header(HeaderName),
}

impl FromStr for Identity {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        ensure!(!text.is_empty(), "it is empty");
        Ok(match text.strip_prefix("header:") {
            Some(name) => Self::Header(name.parse().context("not a header's name")?),
            None => Self::Fixed(text.into()),
        })
    }
}

#[derive(Clone, Default)]
pub struct Identities {
    pub principal: Option<Identity>,
    pub tenant: Option<Identity>,
    pub client: Option<Identity>,
}

impl Identities {
    pub(crate) fn of_process(&self, telemetry: &Telemetry) -> anyhow::Result<Caller> {
        let fixed = |identity: &Option<Identity>, default: &str| match identity {
            None => Ok(default.to_owned()),
            Some(Identity::Fixed(value)) => Ok(value.clone()),
            Some(Identity::Header(_)) => {
                anyhow::bail!("stdio has no headers; give each identity as a value")
            }
        };
        let user = format!("uid:{}", rustix::process::getuid().as_raw());
        let (tenant, client) =
            (fixed(&self.tenant, DEFAULT_TENANT)?, fixed(&self.client, "stdio")?);
        Ok(telemetry.caller(&fixed(&self.principal, &user)?, &tenant, &client))
    }

    pub(crate) fn of_request(
        &self,
        telemetry: &Telemetry,
        headers: &HeaderMap,
        peer: IpAddr,
    ) -> Caller {
        // A gateway that appends a header puts its own last.
        let header = |name: &HeaderName| match headers.get_all(name).iter().next_back() {
            Some(value) => String::from_utf8_lossy(value.as_bytes()).into_owned(),
            None => "anonymous".into(),
        };
        let read = |identity: &Identity| match identity {
            Identity::Fixed(value) => value.clone(),
            Identity::Header(name) => header(name),
        };
        telemetry.caller(
            &self.principal.as_ref().map_or_else(|| header(&AUTHORIZATION), read),
            &self.tenant.as_ref().map_or_else(|| DEFAULT_TENANT.into(), read),
            &self.client.as_ref().map_or_else(|| peer.to_string(), read),
        )
    }
}
