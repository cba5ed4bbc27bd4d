//! Setting up an `object_store` client, counting its requests, and keeping secrets out of its errors.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::http::HttpBuilder;
use object_store::{ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};
use url::Url;

use super::Location;
use crate::error::{Error, Result, bail, error};
use crate::work::Meter;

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
    // Whoever writes an http:// endpoint has chosen plain text.
    let plain = |endpoint: Option<&str>| endpoint.is_some_and(|url| url.starts_with("http://"));
    let mut bucket = url.clone();
    bucket.set_path("");

    macro_rules! cloud {
        ($builder:ty, $key:ident, $endpoint_key:ident) => {{
            let mut builder = <$builder>::from_env().with_url(bucket).with_retry(retry).with_http_connector(connector);
            if let Some(endpoint) = endpoint {
                builder = builder.with_config($key::$endpoint_key, endpoint);
            }
            if plain(endpoint) || plain(builder.get_config_value(&$key::$endpoint_key).as_deref()) {
                builder = builder.with_config($key::Client(ClientConfigKey::AllowHttp), "true");
            }
            if location.anonymous { builder.with_skip_signature(true) } else { builder }
        }};
    }
    fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
        Arc::new(store)
    }
    let built = match url.scheme() {
        "s3" | "s3a" => {
            let builder = cloud!(AmazonS3Builder, AmazonS3ConfigKey, Endpoint);
            // The variable for S3 alone outranks the general one, and must not outrank the caller.
            endpoint
                .into_iter()
                .fold(builder, |builder, url| builder.with_config(AmazonS3ConfigKey::S3Endpoint, url))
                .build()
                .map(shared)
        }
        "gs" => cloud!(GoogleCloudStorageBuilder, GoogleConfigKey, BaseUrl).build().map(shared),
        "az" | "abfs" | "abfss" => cloud!(MicrosoftAzureBuilder, AzureConfigKey, Endpoint).build().map(shared),
        "http" | "https" => {
            let options = ClientOptions::new().with_allow_http(url.scheme() == "http");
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
            let user = url.authority().rsplit_once('@').filter(|_| is_http(&url)).map(|(user, _)| user);
            secrets.extend([url.query(), user, url.password()].into_iter().flatten().map(str::to_owned));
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
