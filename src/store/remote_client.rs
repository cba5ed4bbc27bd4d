//! Setting up an `object_store` client, counting its requests, and keeping secrets out of its errors.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::http::HttpBuilder;
use object_store::signer::HeaderName;
use object_store::{ClientConfigKey, ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider};
use percent_encoding::percent_decode_str;
use url::Url;

use super::Location;
use crate::error::{Error, Result, bail, error};
use crate::work::Meter;

/// The client's default limits a whole request to 30 s, which fails a large object on a slow link. Silence is the better sign.
const TIMEOUTS: [(ClientConfigKey, &str); 2] =
    [(ClientConfigKey::Timeout, "1h"), (ClientConfigKey::ReadTimeout, "60s")];

/// The user and password of a URL, as HTTP's basic authentication sends them.
fn basic_credentials(url: &Url) -> Option<String> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (pair != ":").then(|| BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>()))
}

pub(super) fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// A client for the whole bucket or server of `url`.
pub(super) fn connect(
    url: &Url,
    location: &Location,
    secrets: &Secrets,
    meter: &Arc<Meter>,
) -> Result<Arc<dyn ObjectStore>> {
    let retry = RetryConfig { max_retries: 5, retry_timeout: Duration::from_secs(120), ..RetryConfig::default() };
    let connector = Counting(meter.clone());
    let endpoint = location.endpoint.as_deref();
    let mut bucket = url.clone();
    bucket.set_path("");

    macro_rules! cloud {
        ($builder:ty, $key:ident, $($endpoint_key:ident),+) => {{
            let mut builder = <$builder>::from_env().with_url(bucket).with_retry(retry).with_http_connector(connector);
            for key in [$($key::$endpoint_key),+] {
                builder = endpoint.into_iter().fold(builder, |builder, url| builder.with_config(key, url));
                // Whoever writes an http:// endpoint has chosen plain text.
                if builder.get_config_value(&key).is_some_and(|url| url.starts_with("http://")) {
                    builder = builder.with_config($key::Client(ClientConfigKey::AllowHttp), "true");
                }
            }
            for (key, value) in TIMEOUTS {
                if builder.get_config_value(&$key::Client(key)) == ClientOptions::new().get_config_value(&key) {
                    builder = builder.with_config($key::Client(key), value);
                }
            }
            if location.anonymous { builder.with_skip_signature(true) } else { builder }
        }};
    }
    fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
        Arc::new(store)
    }
    let built = match url.scheme() {
        "s3" => cloud!(AmazonS3Builder, AmazonS3ConfigKey, Endpoint, S3Endpoint).build().map(shared),
        "gs" => {
            // Unsigned writes still ask for a token, and without one given they would ask the metadata service.
            let nobody = location
                .anonymous
                .then(|| Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: String::new() })));
            let builder = cloud!(GoogleCloudStorageBuilder, GoogleConfigKey, BaseUrl);
            nobody.into_iter().fold(builder, |builder, nobody| builder.with_credentials(nobody)).build().map(shared)
        }
        "az" => cloud!(MicrosoftAzureBuilder, AzureConfigKey, Endpoint).build().map(shared),
        "http" | "https" => {
            let authorization = basic_credentials(url).and_then(|encoded| format!("Basic {encoded}").parse().ok());
            let headers = authorization.map(|value| (HeaderName::from_static("authorization"), value));
            let options = TIMEOUTS
                .into_iter()
                .fold(ClientOptions::new(), |options, (key, value)| options.with_config(key, value));
            let options =
                options.with_allow_http(url.scheme() == "http").with_default_headers(headers.into_iter().collect());
            _ = (bucket.set_username(""), bucket.set_password(None));
            HttpBuilder::new()
                .with_url(bucket)
                .with_retry(retry)
                .with_http_connector(connector)
                .with_client_options(options)
                .build()
                .map(shared)
        }
        other => bail!(Unsupported, "{other}:// is not among the schemes file, s3, gs, az, http and https"),
    };
    built.map_err(|cause| secrets.error(&cause))
}

#[derive(Debug)]
struct Counting(Arc<Meter>);

#[derive(Debug)]
struct Counted(HttpClient, Arc<Meter>);

impl HttpConnector for Counting {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Counted(ReqwestConnector::default().connect(options)?, self.0.clone())))
    }
}

#[async_trait::async_trait]
impl HttpService for Counted {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.1.requests.add(1);
        self.0.execute(request).await
    }
}

/// Texts that must never be shown. Servers echo requests in their errors, and clients echo URLs.
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub fn around(url: &Url, location: &Location) -> Self {
        let is_secret = |name: &str| {
            ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|provider| name.starts_with(provider))
                && ["KEY", "SECRET", "TOKEN", "SAS"].iter().any(|word| name.contains(word))
        };
        let variables = std::env::vars_os().filter(|(name, _)| is_secret(&name.to_string_lossy()));
        let mut secrets: Vec<String> = variables.map(|(_, value)| value.to_string_lossy().into_owned()).collect();
        for url in [url.clone()].into_iter().chain(location.endpoint.as_deref().and_then(|url| Url::parse(url).ok())) {
            let user = url.authority().rsplit_once('@').map(|(user, _)| user);
            secrets.extend([url.query(), user, url.password()].into_iter().flatten().map(str::to_owned));
            secrets.extend(basic_credentials(&url));
        }
        let escaped: Vec<String> =
            secrets.iter().map(|secret| url::form_urlencoded::byte_serialize(secret.as_bytes()).collect()).collect();
        Self(
            secrets
                .into_iter()
                .chain(escaped)
                .filter(|secret| secret.len() >= 4)
                .sorted_by_key(|secret| usize::MAX - secret.len())
                .collect(),
        )
    }

    /// The error with its causes, cleaned.
    pub fn error(&self, failure: &dyn std::error::Error) -> Error {
        let mut text = failure.to_string();
        for cause in std::iter::successors(failure.source(), |cause| cause.source()).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        let cleaned = self.0.iter().fold(text, |text, secret| text.replace(secret, "***"));
        error!(Io, "{}", cleaned.split_whitespace().format(" "))
    }
}
