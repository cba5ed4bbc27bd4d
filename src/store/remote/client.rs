//! `object_store` clients, shared among the locations of a job, and waiting for their requests.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::http::HttpBuilder;
use object_store::{ClientConfigKey, ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use url::Url;

use super::login::{self, Settings};
use super::secrets::{Secrets, basic_credentials};
use super::transport::{Connector, Pools};
use crate::error::{Error, Result, bail, error};
use crate::store::location::Reach;
use crate::work::{Meter, Stop};

/// How often a waiting request looks whether its job was stopped.
pub(super) const STOP_INTERVAL: Duration = Duration::from_millis(50);

/// The threads that drive a job's connections.
struct Reactor {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Drop for Reactor {
    /// The plain drop of a runtime panics when the caller is itself async.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// The clients of one job.
#[derive(Default)]
pub(in crate::store) struct Clients {
    reactor: OnceCell<Arc<Reactor>>,
    pools: Pools,
    by_bucket: Mutex<HashMap<(Url, Reach), Arc<Client>>>,
}

impl Clients {
    /// The client for the whole bucket or server of `url`.
    pub(super) fn get(&self, url: &Url, reach: &Reach, meter: &Arc<Meter>, stop: &Stop) -> Result<Arc<Client>> {
        let mut bucket = url.clone();
        bucket.set_path("");
        let mut known = self.by_bucket.lock();
        if let Some(client) = known.get(&(bucket.clone(), reach.clone())) {
            return Ok(client.clone());
        }
        let settings = match url.scheme() {
            "s3" => login::for_s3(reach)?,
            _ if reach.profile.is_some() => bail!(InvalidArgument, "a profile is for s3:// URLs only"),
            "gs" => login::for_google(reach)?,
            "az" => login::for_azure(reach)?,
            "http" | "https" => Settings(reach.options.clone()),
            other => bail!(Unsupported, "{other}:// is not among the schemes file, s3, gs, az, http and https"),
        };
        let secrets = Secrets::new(url, &settings.0);
        let connector = Connector { meter: meter.clone(), pools: self.pools.clone(), region: Arc::default() };
        let recipe = Recipe { bucket: bucket.clone(), settings, anonymous: reach.anonymous, connector };
        let store = recipe.build(None).map_err(|cause| secrets.error(&cause))?;
        let client = self.client(store, Some(recipe), secrets, stop)?;
        Ok(known.entry((bucket, reach.clone())).or_insert(client).clone())
    }

    /// A caller's own client.
    pub(super) fn adopt(&self, store: Arc<dyn ObjectStore>, stop: &Stop) -> Result<Arc<Client>> {
        self.client(store, None, Secrets::default(), stop)
    }

    fn client(
        &self,
        store: Arc<dyn ObjectStore>,
        recipe: Option<Recipe>,
        secrets: Secrets,
        stop: &Stop,
    ) -> Result<Arc<Client>> {
        let start = || {
            let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
            Result::<_>::Ok(Arc::new(Reactor { handle: runtime.handle().clone(), runtime: Some(runtime) }))
        };
        let reactor = self.reactor.get_or_try_init(start)?.clone();
        Ok(Arc::new(Client { current: Mutex::new((store, None)), recipe, secrets, reactor, stop: stop.clone() }))
    }
}

/// All that it takes to make a client again, in another region.
struct Recipe {
    bucket: Url,
    settings: Settings,
    anonymous: bool,
    connector: Connector,
}

impl Recipe {
    fn build(&self, region: Option<&str>) -> object_store::Result<Arc<dyn ObjectStore>> {
        // The transport tries again by itself.
        let retry = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        macro_rules! cloud {
            ($builder:ty, $key:ident, $($endpoint:ident),+) => {{
                let mut builder = <$builder>::new().with_url(self.bucket.clone()).with_retry(retry);
                for (name, value) in &self.settings.0 {
                    builder = builder.with_config(name.parse()?, value);
                }
                // Whoever writes an http:// endpoint has chosen plain text.
                if [$($key::$endpoint),+].iter().filter_map(|key| self.settings.get(key)).any(|url| url.starts_with("http://")) {
                    builder = builder.with_config($key::Client(ClientConfigKey::AllowHttp), "true");
                }
                if self.anonymous {
                    builder = builder.with_skip_signature(true);
                }
                builder.with_http_connector(self.connector.clone())
            }};
        }
        Ok(match self.bucket.scheme() {
            "s3" => {
                let builder = cloud!(AmazonS3Builder, AmazonS3ConfigKey, Endpoint, S3Endpoint);
                Arc::new(region.into_iter().fold(builder, AmazonS3Builder::with_region).build()?)
            }
            "gs" => {
                let mut builder = cloud!(GoogleCloudStorageBuilder, GoogleConfigKey, BaseUrl);
                if self.anonymous {
                    // Unsigned writes still ask for a token, and without one given they would ask the metadata service.
                    let nobody = GcpCredential { bearer: String::new() };
                    builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(nobody)));
                }
                Arc::new(builder.build()?)
            }
            "az" => Arc::new(cloud!(MicrosoftAzureBuilder, AzureConfigKey, Endpoint).build()?),
            scheme => {
                let basic = basic_credentials(&self.bucket).and_then(|encoded| format!("Basic {encoded}").parse().ok());
                let headers = basic.map(|value| (http::header::AUTHORIZATION, value)).into_iter().collect();
                let mut options = ClientOptions::new().with_allow_http(scheme == "http").with_default_headers(headers);
                for (name, value) in &self.settings.0 {
                    options = options.with_config(name.parse()?, value);
                }
                let mut server = self.bucket.clone();
                _ = (server.set_username(""), server.set_password(None));
                let builder = HttpBuilder::new().with_url(server).with_retry(retry).with_client_options(options);
                Arc::new(builder.with_http_connector(self.connector.clone()).build()?)
            }
        })
    }
}

pub(super) struct Client {
    /// With the region that it was redirected to.
    current: Mutex<(Arc<dyn ObjectStore>, Option<String>)>,
    recipe: Option<Recipe>,
    secrets: Secrets,
    reactor: Arc<Reactor>,
    stop: Stop,
}

impl Client {
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        self.current.lock().0.clone()
    }

    pub fn is_callers(&self) -> bool {
        self.recipe.is_none()
    }

    pub fn failed(&self, cause: impl Into<object_store::Error>) -> Error {
        self.secrets.error(&cause.into())
    }

    /// The outcome of a request, unless the job is stopped and the request takes longer than `grace`.
    pub fn outcome<T>(&self, grace: Duration, request: impl Future<Output = T>) -> Result<T> {
        let stopped = async {
            tokio::time::sleep(grace).await;
            loop {
                if let Err(error) = self.stop.check() {
                    return error;
                }
                tokio::time::sleep(STOP_INTERVAL).await;
            }
        };
        // tokio's own `block_on` panics on a thread of the caller's runtime, and that thread's budget is not ours.
        let _reactor = self.reactor.handle.enter();
        let wait = || match pollster::block_on(tokio::task::unconstrained(select(pin!(request), pin!(stopped)))) {
            Either::Left((outcome, _)) => Ok(outcome),
            Either::Right((error, _)) => Err(error),
        };
        // The client panics on an answer to a delete that names a key which was not sent.
        crate::caught::catch(wait).unwrap_or_else(|| Err(error!(Io, "the server's answer makes no sense")))
    }

    pub fn wait<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.outcome(STOP_INTERVAL, request)?.map_err(|cause| self.failed(cause))
    }

    /// Makes a request, and again if the answer says that the bucket is in another region.
    pub fn request<T>(
        &self,
        request: impl AsyncFn(&dyn ObjectStore) -> object_store::Result<T>,
    ) -> Result<object_store::Result<T>> {
        let (store, used) = self.current.lock().clone();
        let outcome = self.outcome(STOP_INTERVAL, request(&*store))?;
        let Some(recipe) = &self.recipe else { return Ok(outcome) };
        let named = recipe.connector.region.lock().clone();
        if outcome.is_ok() || named == used {
            return Ok(outcome);
        }
        let moved = recipe.build(named.as_deref()).map_err(|cause| self.failed(cause))?;
        *self.current.lock() = (moved.clone(), named);
        self.outcome(STOP_INTERVAL, request(&*moved))
    }
}
