//! The HTTP exchange under `object_store`: whole answers, checked, tried again, and timed out on silence alone.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, io};

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE, RETRY_AFTER, TRANSFER_ENCODING};
use http::{HeaderMap, Method, StatusCode};
use http_body_util::BodyExt;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{ClientConfigKey, ClientOptions, PutPayload};
use parking_lot::Mutex;

use super::document::{self, Flaw};
use crate::limits;
use crate::work::Meter;

const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);
const DEFAULT_SILENCE: Duration = Duration::from_secs(30);
const FEWEST_ATTEMPTS: u32 = 3;
/// A server that was never reached is more likely a wrong address than an outage.
const ATTEMPTS_TO_REACH: u32 = 5;
const UPLOAD_STEP_BYTES: usize = 64 << 10;
/// The system buffers up to this much of an upload, and nothing shows how fast that drains.
const BUFFERED_BYTES: usize = 4 << 20;
const SLOWEST_BYTES_PER_SECOND: f64 = 32768.0;

/// An error and all that caused it.
pub(super) fn causes<'a>(
    failure: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(failure), |cause| cause.source())
}

/// A status that `object_store` would take for absence, or name only in words.
#[derive(Debug)]
pub(super) struct Refusal(pub StatusCode);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the server answered {}", self.0)
    }
}

impl std::error::Error for Refusal {}

/// All of an object, which a server sent though a range was asked for.
#[derive(Clone)]
pub(super) struct WholeObject(pub Bytes);

/// Connection pools by their options, which all buckets of a job share.
pub(super) type Pools = Arc<Mutex<HashMap<String, HttpClient>>>;

#[derive(Clone, Debug)]
pub(super) struct Connector {
    pub meter: Arc<Meter>,
    pub pools: Pools,
    /// Where the server last said that the bucket is.
    pub region: Arc<Mutex<Option<String>>>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let read_timeout = options.get_config_value(&ClientConfigKey::ReadTimeout);
        let silence = read_timeout.and_then(|text| humantime::parse_duration(&text).ok()).unwrap_or(DEFAULT_SILENCE);
        let seconds = std::env::var("CHUNKSCAN_RETRY_SECONDS").ok().and_then(|text| text.parse().ok());
        let patience =
            seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(DEFAULT_PATIENCE);

        // Both of the client's own clocks run while a request is sent, however steadily.
        let mut options = options.clone().with_read_timeout_disabled();
        let total = |options: &ClientOptions| options.get_config_value(&ClientConfigKey::Timeout);
        if total(&options) == total(&ClientOptions::new()) {
            options = options.with_timeout_disabled();
        }
        let key = format!("{options:?}");
        let mut pools = self.pools.lock();
        let pool = match pools.get(&key) {
            Some(pool) => pool.clone(),
            None => pools.entry(key).or_insert(ReqwestConnector::default().connect(&options)?).clone(),
        };
        Ok(HttpClient::new(Transport {
            pool,
            meter: self.meter.clone(),
            region: self.region.clone(),
            silence,
            patience,
            was_reached: AtomicBool::new(false),
            failing_since: Mutex::default(),
        }))
    }
}

#[derive(Debug)]
struct Transport {
    pool: HttpClient,
    meter: Arc<Meter>,
    region: Arc<Mutex<Option<String>>>,
    silence: Duration,
    patience: Duration,
    was_reached: AtomicBool,
    /// Set while every request fails, so that thousands of them do not each wait out the same outage.
    failing_since: Mutex<Option<Instant>>,
}

type Answer = http::Response<Bytes>;

enum Attempt {
    Final(Result<Answer, HttpError>),
    /// With what to report if there is no further one.
    Failed(Result<Answer, HttpError>),
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let started = Instant::now();
        let mut attempts = 0;
        let outcome = loop {
            attempts += 1;
            self.meter.requests.add(1);
            let failure = match self.attempt(&request).await {
                Attempt::Final(outcome) => {
                    *self.failing_since.lock() = None;
                    break outcome;
                }
                Attempt::Failed(failure) => failure,
            };
            let outage = self.failing_since.lock().get_or_insert_with(Instant::now).elapsed();
            let is_unreachable = !self.was_reached.load(Relaxed) && attempts >= ATTEMPTS_TO_REACH;
            let has_waited = attempts >= FEWEST_ATTEMPTS && started.elapsed() > self.patience;
            if is_unreachable || has_waited || outage > self.patience {
                break failure;
            }
            let asked = failure.ok().and_then(|answer| header(answer.headers(), RETRY_AFTER)?.parse().ok());
            tokio::time::sleep(backoff(attempts).max(Duration::from_secs(asked.unwrap_or(0))).min(self.patience)).await;
        };
        outcome.map(|answer| answer.map(Into::into))
    }
}

/// Doubles from 100 ms to about 6 s, with some scatter so that requests that failed together do not return together.
fn backoff(attempts: u32) -> Duration {
    let scatter = std::hash::RandomState::new().hash_one(attempts) % 40;
    Duration::from_millis((80 + scatter) << (attempts - 1).min(6))
}

fn header(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn failure(kind: io::ErrorKind, text: impl Into<String>) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, io::Error::new(kind, text.into()))
}

fn refused(status: StatusCode) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, Refusal(status))
}

/// A part of an upload, which counts as sent when the connection lets go of it.
struct Outgoing(Bytes, Arc<AtomicUsize>);

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.1.fetch_add(self.0.len(), Relaxed);
    }
}

impl Transport {
    async fn attempt(&self, request: &HttpRequest) -> Attempt {
        let answer = match self.exchange(request.clone()).await {
            Ok(answer) => answer,
            Err(error) if causes(&error).any(|cause| cause.is::<crate::Error>()) => return Attempt::Final(Err(error)),
            Err(error) => return Attempt::Failed(Err(error)),
        };
        let status = answer.status();
        let is_passing = match status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => true,
            StatusCode::BAD_REQUEST => document::is_passing_error(answer.body()),
            _ => status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED,
        };
        if is_passing {
            return Attempt::Failed(Ok(answer));
        }
        if matches!(status, StatusCode::METHOD_NOT_ALLOWED | StatusCode::RANGE_NOT_SATISFIABLE) {
            return Attempt::Final(Err(refused(status)));
        }
        if !status.is_success() {
            let region = header(answer.headers(), "x-amz-bucket-region");
            // It becomes part of a host name.
            let is_name = |region: &&str| region.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'-');
            if let (300..=400, Some(region)) = (status.as_u16(), region.filter(is_name)) {
                *self.region.lock() = Some(region.to_owned());
            }
            // The client takes a body that is not UTF-8 for a failure of its own, even under "not found".
            return Attempt::Final(Ok(answer.map(|body| String::from_utf8_lossy(&body).into_owned().into())));
        }
        match checked(request, answer) {
            Ok(answer) => Attempt::Final(Ok(answer)),
            Err(Flaw::Passing(text)) => Attempt::Failed(Err(failure(io::ErrorKind::UnexpectedEof, text))),
            Err(Flaw::PastTheEnd) => Attempt::Final(Err(refused(StatusCode::RANGE_NOT_SATISFIABLE))),
            Err(Flaw::Lasting(text)) => Attempt::Final(Err(failure(io::ErrorKind::InvalidData, text))),
        }
    }

    async fn exchange(&self, mut request: HttpRequest) -> Result<Answer, HttpError> {
        let silent = || failure(io::ErrorKind::TimedOut, format!("the server was silent for {:?}", self.silence));
        let length = request.body().content_length();
        let sent = Arc::new(AtomicUsize::new(0));
        if length > UPLOAD_STEP_BYTES && request.headers().contains_key(CONTENT_LENGTH) {
            let frames: Vec<Bytes> = request.body().clone().into_data_stream().try_collect().await?;
            let steps =
                frames.iter().flat_map(|frame| frame.chunks(UPLOAD_STEP_BYTES).map(|step| frame.slice_ref(step)));
            let watched = steps.map(|step| Bytes::from_owner(Outgoing(step, sent.clone())));
            *request.body_mut() = watched.collect::<PutPayload>().into();
        }
        let draining = Duration::from_secs_f64(length.min(BUFFERED_BYTES) as f64 / SLOWEST_BYTES_PER_SECOND);
        let mut response = std::pin::pin!(self.pool.execute(request));
        let mut seen = 0;
        let (head, body) = loop {
            match tokio::time::timeout(self.silence + draining, &mut response).await {
                Ok(response) => break response?.into_parts(),
                Err(_) if sent.load(Relaxed) > seen => seen = sent.load(Relaxed),
                Err(_) => return Err(silent()),
            }
        };
        self.was_reached.store(true, Relaxed);

        let too_long = |error: crate::Error| HttpError::new(HttpErrorKind::Unknown, error);
        let announced = header(&head.headers, CONTENT_LENGTH).and_then(|text| text.parse().ok()).unwrap_or(0);
        let announced = limits::CHUNK_BYTES.check(announced).map_err(too_long)?;
        let mut bytes = Vec::with_capacity(announced.min(64 << 20) as usize);
        let mut frames = body.bytes_stream();
        while let Some(frame) = tokio::time::timeout(self.silence, frames.try_next()).await.map_err(|_| silent())?? {
            limits::CHUNK_BYTES.check((bytes.len() + frame.len()) as u64).map_err(too_long)?;
            bytes.extend_from_slice(&frame);
        }
        Ok(Answer::from_parts(head, bytes.into()))
    }
}

/// The first and the last byte of `bytes=0-9` or `bytes 0-9/20`.
fn byte_range(text: &str) -> Option<(usize, usize)> {
    let (first, last) = text.get("bytes=".len()..)?.split('/').next()?.split_once('-')?;
    Some((first.trim().parse().ok()?, last.trim().parse().ok()?))
}

/// A successful answer in the form that `object_store` expects, if it is complete.
fn checked(request: &HttpRequest, mut answer: Answer) -> Result<Answer, Flaw> {
    let query: HashMap<_, _> =
        url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).collect();
    let asked = header(request.headers(), RANGE).and_then(byte_range);
    let length = answer.body().len();
    match (request.method(), asked) {
        (&Method::POST, _) if query.contains_key("delete") => document::require(answer.body(), "DeleteResult")?,
        (&Method::POST, _) if query.contains_key("uploads") => {
            document::require(answer.body(), "InitiateMultipartUploadResult")?
        }
        (&Method::POST, _) if query.contains_key("uploadId") => {
            document::require(answer.body(), "CompleteMultipartUploadResult")?;
        }
        (&Method::GET, None) if query.contains_key("list-type") || query.get("comp").is_some_and(|it| it == "list") => {
            let token = query.get("continuation-token").or(query.get("marker"));
            *answer.body_mut() = document::checked_listing(answer.body(), token.map(AsRef::as_ref))?.into();
        }
        (&Method::GET, Some(_)) if answer.status() == StatusCode::PARTIAL_CONTENT => {
            if let Some((first, last)) = header(answer.headers(), CONTENT_RANGE).and_then(byte_range)
                && last.checked_sub(first) != length.checked_sub(1)
            {
                return Err(Flaw::Passing(format!("the server sent {length} bytes for the range {first}-{last}")));
            }
        }
        (&Method::GET, Some((first, last))) if first < length => {
            let whole = answer.body().clone();
            let last = last.min(length - 1);
            *answer.status_mut() = StatusCode::PARTIAL_CONTENT;
            *answer.body_mut() = whole.slice(first..=last);
            answer.headers_mut().extend(format!("bytes {first}-{last}/{length}").parse().map(|it| (CONTENT_RANGE, it)));
            answer.extensions_mut().insert(WholeObject(whole));
        }
        (&Method::GET, Some(_)) => return Err(Flaw::PastTheEnd),
        (&Method::GET, None) => {}
        _ => return Ok(answer),
    }
    let length = answer.body().len();
    answer.headers_mut().remove(TRANSFER_ENCODING);
    answer.headers_mut().insert(CONTENT_LENGTH, length.into());
    Ok(answer)
}
