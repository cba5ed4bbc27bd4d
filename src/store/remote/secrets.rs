//! Keeping keys, tokens and passwords out of errors. Servers echo requests in theirs, and clients echo URLs.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use url::Url;

use super::transport::causes;
use crate::error::Error;

/// The user and password of a URL, as HTTP's basic authentication sends them.
pub(super) fn basic_credentials(url: &Url) -> Option<String> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (pair != ":").then(|| BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>()))
}

/// Texts that must never be shown, longest first.
#[derive(Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    /// Those in `url` and in a client's settings.
    pub fn new(url: &Url, settings: &[(String, String)]) -> Self {
        let is_secret = |name: &str| ["key", "secret", "token", "sas"].iter().any(|word| name.contains(word));
        let mut secrets: Vec<String> =
            settings.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| value.clone()).collect();
        // A client sends the parts of a shared access signature in its own order and spelling.
        let signatures: Vec<String> = secrets
            .iter()
            .flat_map(|secret| url::form_urlencoded::parse(secret.as_bytes()))
            .filter(|(name, _)| name == "sig")
            .map(|(_, value)| value.into_owned())
            .collect();
        secrets.extend(signatures);
        let endpoints = settings.iter().filter_map(|(_, value)| Url::parse(value).ok());
        for url in endpoints.chain([url.clone()]) {
            let user = url.authority().rsplit_once('@').map(|(user, _)| user);
            secrets.extend([url.query(), user, url.password()].into_iter().flatten().map(str::to_owned));
            secrets.extend(basic_credentials(&url));
        }
        let escaped: Vec<String> =
            secrets.iter().map(|secret| url::form_urlencoded::byte_serialize(secret.as_bytes()).collect()).collect();
        let long_enough = secrets.into_iter().chain(escaped).filter(|secret| secret.len() >= 4);
        Self(long_enough.sorted_by_key(|secret| std::cmp::Reverse(secret.len())).collect())
    }

    /// The failure with its causes, cleaned. Its source is cleaned too, and keeps the kind of the I/O error.
    pub fn error(&self, failure: &object_store::Error) -> Error {
        let mut text = String::new();
        for cause in causes(failure).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = if text.is_empty() { cause } else { format!("{text}: {cause}") };
            }
        }
        let kind = match failure {
            object_store::Error::NotFound { .. } => io::ErrorKind::NotFound,
            object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
                io::ErrorKind::PermissionDenied
            }
            _ => causes(failure).find_map(|cause| cause.downcast_ref()).map_or(io::ErrorKind::Other, io::Error::kind),
        };
        let cleaned = self.0.iter().fold(text, |text, secret| text.replace(secret, "***"));
        io::Error::new(kind, cleaned.split_whitespace().join(" ")).into()
    }
}
