//! The `auth` table of the sinks that speak HTTP.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue, header};
use schemars::JsonSchema;
use sealpipe_core::OptionError;
use serde::Deserialize;

use super::{Endpoint, RequestOptions, secret_header};

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "strategy", rename_all = "snake_case", deny_unknown_fields)]
pub enum Auth {
    Basic {
        /// With `"basic"`: the user's name.
        user: String,
        /// With `"basic"`: the password.
        password: String,
    },
    Bearer {
        /// With `"bearer"`: the token.
        token: String,
    },
}

impl Auth {
    /// The headers of `request`, with the credentials, which only one option may give.
    pub fn headers(
        auth: Option<&Self>,
        request: &RequestOptions,
        endpoint: &Endpoint,
    ) -> Result<HeaderMap, OptionError> {
        let mut headers = request.headers()?;
        let url = endpoint.url();
        let in_url = !url.username().is_empty() || url.password().is_some();
        let credentials = [in_url, auth.is_some(), headers.contains_key(header::AUTHORIZATION)];
        if credentials.into_iter().filter(|is_set| *is_set).count() > 1 {
            let fix = "keep one of `auth`, an Authorization header, and a user in the URL";
            return Err(OptionError::new("", "credentials are given twice", fix));
        }
        if let Some(auth) = auth {
            headers.insert(header::AUTHORIZATION, auth.header()?);
        }
        Ok(headers)
    }

    fn header(&self) -> Result<HeaderValue, OptionError> {
        match self {
            Self::Basic { user, password } => {
                let pair = format!("{user}:{}", password.trim_end_matches(['\r', '\n']));
                secret_header("auth", &format!("Basic {}", BASE64_STANDARD.encode(pair)))
            }
            Self::Bearer { token } if token.trim().is_empty() => {
                Err(OptionError::new("auth.token", "it is empty", "give the token"))
            }
            Self::Bearer { token } => {
                secret_header("auth.token", &format!("Bearer {}", token.trim()))
            }
        }
    }
}
