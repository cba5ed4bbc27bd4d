//! The one error type.

use std::sync::Arc;
use std::{fmt, io};

use itertools::Itertools;
use serde::{Deserialize, Serialize, Serializer};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`], for callers that react to some of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is wrong, by itself or for this input.
    InvalidArgument,
    /// There is no such store or array.
    NotFound,
    /// Zarr metadata is malformed or contradicts the store.
    InvalidMetadata,
    /// The input is well formed, but uses something that chunkscan does not handle.
    Unsupported,
    /// The input is past one of the documented limits.
    Limit,
    /// A chunk or shard cannot be decoded.
    Damaged,
    /// The file system, the network or a caller's source failed.
    Io,
    /// There is no usable adapter, or the device failed.
    Gpu,
    /// Going on could lose or change data.
    Refused,
    /// The cancellation hook asked to stop.
    Cancelled,
}

/// A failure with its cause, and with the array and key where those are known.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    array: Option<String>,
    key: Option<String>,
    cause: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// The options that `cause` ends by suggesting.
    remedies: Box<[Remedy]>,
    /// Whether the line breaks in `cause` are ours, and none comes from a store.
    pub(crate) is_list: bool,
    /// Whether `source` is the caller's own error, which must reach them.
    pub(crate) is_callers: bool,
    /// Whether `cause` says which store or file it is about.
    pub(crate) names_input: bool,
    pub(crate) reason: Option<Reason>,
}

/// A cause that some caller within the crate acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// An object was written again, or removed, after it was opened.
    ObjectChanged,
    /// A selection by value is sound, but no value of the coordinate lies in it.
    NoValueSelected,
    /// A device could not allocate, and is otherwise sound.
    OutOfDeviceMemory,
    /// An array of text has a type that can be read, and a codec that cannot.
    UnknownCodec,
}

/// An option that would help, which each front spells in its own way.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Remedy {
    /// As the library's field.
    option: String,
    value: Option<String>,
    effect: String,
}

/// How a front writes its options.
#[derive(Clone, Copy, Debug)]
pub enum Spelling {
    /// The option `max_mem` = 4MiB.
    Library,
    /// `--max-mem 4MiB`.
    Flag,
    /// `max_mem='4MiB'`.
    Keyword,
}

impl Remedy {
    fn spelled(&self, spelling: Spelling) -> String {
        let Self { option, value, effect } = self;
        // The library's lists are in the plural, since the fronts repeat an option instead.
        let single = if option == "arrays" { "array" } else { option };
        let is_bare = |value: &str| value.parse::<f64>().is_ok_and(f64::is_finite) || value == "...";
        match (spelling, value) {
            (Spelling::Library, None) => format!("the option `{option}` {effect}"),
            (Spelling::Library, Some(value)) => format!("the option `{option}` = {value} {effect}"),
            (Spelling::Flag, None) => format!("--{} {effect}", single.replace('_', "-")),
            (Spelling::Flag, Some(value)) => format!("--{} {value} {effect}", single.replace('_', "-")),
            (Spelling::Keyword, None) => format!("{single}=True {effect}"),
            (Spelling::Keyword, Some(value)) if is_bare(value) => format!("{single}={value} {effect}"),
            (Spelling::Keyword, Some(value)) => format!("{single}='{value}' {effect}"),
        }
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self {
            kind,
            array: None,
            key: None,
            cause: cause.to_string(),
            source: None,
            remedies: Box::default(),
            is_list: false,
            is_callers: false,
            names_input: false,
            reason: None,
        }
    }

    /// A line for each of `shown` below a heading, and then once each option that any of `all` suggests.
    pub(crate) fn listing(heading: &str, shown: &[&Self], all: &[&Self]) -> Self {
        const MOST_REMEDIES: usize = 20;
        let mut cause = heading.to_owned();
        for &error in shown {
            let line = error.clone().without_remedies().to_string();
            cause += &format!("\n  {}", line.replace('\n', "\\n"));
        }
        let kind = all.first().map_or(ErrorKind::Refused, |first| first.kind);
        let remedies = all.iter().flat_map(|error| &error.remedies).unique().take(MOST_REMEDIES).cloned().collect();
        Self { is_list: true, ..Self::new(kind, cause) }.with_remedies(remedies, Spelling::Library)
    }

    fn advice(&self, spelling: Spelling) -> String {
        let separator = if self.is_list { "\n" } else { "; " };
        self.remedies
            .iter()
            .map(|remedy| separator.to_owned() + &remedy.spelled(spelling).replace('\n', "\\n"))
            .collect()
    }

    fn without_remedies(mut self) -> Self {
        self.cause.truncate(self.cause.len().saturating_sub(self.advice(Spelling::Library).len()));
        Self { remedies: Box::default(), ..self }
    }

    fn with_remedies(self, remedies: Box<[Remedy]>, spelling: Spelling) -> Self {
        let mut error = Self { remedies, ..self.without_remedies() };
        error.cause += &error.advice(spelling);
        error
    }

    /// Ends the cause with an option, its value unless it is a switch, and what it would do.
    pub(crate) fn suggest(self, option: &str, value: Option<&str>, effect: impl fmt::Display) -> Self {
        let remedy = Remedy { option: option.into(), value: value.map(Into::into), effect: effect.to_string() };
        let remedies = self.remedies.iter().cloned().chain([remedy]).collect();
        self.with_remedies(remedies, Spelling::Library)
    }

    /// The same error with its options as a front writes them.
    pub(crate) fn spelled(self, spelling: Spelling) -> Self {
        let remedies = self.remedies.clone();
        Self { remedies: Box::default(), ..self.with_remedies(remedies, spelling) }
    }

    /// With `source` as both its words and its [`std::error::Error::source`].
    pub(crate) fn caused_by(kind: ErrorKind, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        let error = Self::new(kind, &source);
        Self { source: Some(Arc::new(source)), ..error }
    }

    /// Hands a caller's own error back to them, as the [`std::error::Error::source`] of this one.
    pub(crate) fn from_caller(source: Box<dyn std::error::Error + Send + Sync>) -> Self {
        let error = Self::new(ErrorKind::Io, format_args!("the source failed: {source}"));
        Self { source: Some(source.into()), is_callers: true, ..error }
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The path of the array within its store. It is empty when the store is the array.
    pub fn array(&self) -> Option<&str> {
        self.array.as_deref()
    }

    /// The key of the object that failed, relative to the store.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// What went wrong, without the place.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub(crate) fn because(self, reason: Reason) -> Self {
        Self { reason: Some(reason), ..self }
    }

    /// Names the key, unless a lower layer already did.
    pub(crate) fn at(mut self, key: impl fmt::Display) -> Self {
        self.key.get_or_insert_with(|| key.to_string());
        self
    }

    /// Starts the key with the name of one of several inputs.
    pub(crate) fn in_input(self, name: &str) -> Self {
        let key = self.key.as_ref().map_or_else(|| name.to_owned(), |key| format!("{name}/{key}"));
        Self { key: Some(key), ..self }
    }

    pub(crate) fn in_array(mut self, path: &str) -> Self {
        self.array.get_or_insert_with(|| path.to_owned());
        self
    }

    /// Makes it another array's failure.
    pub(crate) fn for_array(self, path: &str) -> Self {
        Self { array: Some(path.to_owned()), ..self }
    }

    /// Puts what was being done before the cause.
    pub(crate) fn during(mut self, activity: impl fmt::Display) -> Self {
        self.cause = format!("{activity}: {}", self.cause);
        self
    }

    /// Names the store or file before the cause, unless the failure is the whole job's.
    pub(crate) fn within(self, input: impl fmt::Display) -> Self {
        if self.ends_job() { self } else { self.during(input).naming_input() }
    }

    pub(crate) fn naming_input(self) -> Self {
        Self { names_input: true, ..self }
    }

    /// Whether a file system or a service has denied permission.
    pub(crate) fn is_denied(&self) -> bool {
        let cause = self.source.as_deref().and_then(|source| source.downcast_ref::<io::Error>());
        cause.is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
    }

    /// Whether the whole job ends, where other errors end only one array.
    pub(crate) fn ends_job(&self) -> bool {
        matches!(self.kind, ErrorKind::Cancelled | ErrorKind::Gpu)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key().or(self.array()) {
            Some(place) if !place.is_empty() => write!(f, "{place}: {}", self.cause),
            _ => f.write_str(&self.cause),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

/// As an entry of `errors` in the command's JSON.
impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let path = self.array().unwrap_or_default();
        let reason = self.clone().spelled(Spelling::Flag).to_string();
        serde_json::json!({"path": path, "reason": reason, "kind": self.kind, "key": self.key}).serialize(serializer)
    }
}

/// An error on its way from a worker to its coordinator.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Fields", into = "Fields")]
pub(crate) struct Sent(pub Error);

type Fields = (ErrorKind, Option<String>, Option<String>, String, Box<[Remedy]>);

impl From<Fields> for Sent {
    fn from((kind, array, key, cause, remedies): Fields) -> Self {
        Self(Error { array, key, remedies, ..Error::new(kind, cause) })
    }
}

impl From<Sent> for Fields {
    fn from(Sent(error): Sent) -> Self {
        (error.kind, error.array, error.key, error.cause, error.remedies)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        // One of ours that had to pass through `Read` or `Write` keeps its kind.
        error.downcast().unwrap_or_else(|error| Self::caused_by(ErrorKind::Io, error))
    }
}

/// Builds an [`Error`] from a kind and a format string.
macro_rules! error {
    ($kind:ident, $($cause:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($cause)+))
    };
}

/// Returns such an error.
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+))
    };
}

pub(crate) use {bail, error};
