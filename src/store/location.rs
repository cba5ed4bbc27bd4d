//! Where a store is, as people write it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use url::Url;

use super::hosted::{Hosted, HostedStore};
use super::local::Local;
use super::{Opened, Opener, Store};
use crate::error::{Error, Result, bail, error};

/// A path, or a `file://`, `s3://`, `gs://`, `az://` or `http(s)://` URL, with the options for reaching it.
///
/// Strings and paths convert to it. It may name a store's metadata file instead of its folder.
/// Credentials come from the services' usual environment variables, and it never displays a URL's secrets.
///
/// ```
/// let bucket = chunkscan::Location::from("s3://archive/ocean.zarr").anonymous(true).concurrency(128);
/// ```
#[derive(Clone)]
pub struct Location {
    text: PathBuf,
    pub(super) reach: Reach,
    concurrency: usize,
    /// In which `text` is a prefix.
    client: Option<Given>,
    /// Where it is a list, what that holds.
    pub(super) members: Option<Arc<[Location]>>,
}

/// A store that the caller holds.
#[derive(Clone)]
pub(super) enum Given {
    #[cfg(feature = "remote")]
    Client(Arc<dyn object_store::ObjectStore>),
    Hosted(Arc<dyn Hosted>),
}

impl Given {
    /// Tells it from any other.
    pub fn address(&self) -> *const () {
        match self {
            #[cfg(feature = "remote")]
            Self::Client(client) => Arc::as_ptr(client).cast(),
            Self::Hosted(host) => Arc::as_ptr(host).cast(),
        }
    }
}

/// The server and the login of a remote store.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Reach {
    pub anonymous: bool,
    pub endpoint: Option<String>,
    pub profile: Option<String>,
    pub options: Vec<(String, String)>,
}

#[derive(Clone)]
pub(super) enum Place {
    Local(PathBuf),
    Remote(Url),
    /// A prefix in a caller's own client.
    Given(Given, String),
}

impl<P: AsRef<Path>> From<P> for Location {
    fn from(text: P) -> Self {
        Self { text: text.as_ref().to_owned(), reach: Reach::default(), concurrency: 32, client: None, members: None }
    }
}

impl Location {
    /// A prefix in the application's own client, with that client's login, retries and timeouts.
    ///
    /// Its listing is trusted: a key that it leaves out is an absent chunk. Use the re-exported [`crate::object_store`].
    #[cfg(feature = "remote")]
    pub fn in_object_store(client: Arc<dyn object_store::ObjectStore>, prefix: &str) -> Self {
        Self { client: Some(Given::Client(client)), ..prefix.into() }
    }

    /// Several stores, files or patterns, to be read as one dataset. Each keeps its own options for reaching it.
    ///
    /// See [`JoinOptions`](crate::JoinOptions).
    pub fn list(members: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let members: Arc<[Self]> = members.into_iter().map(Into::into).collect();
        let name = format!("the list of {} inputs", members.len());
        Self { members: Some(members), ..name.into() }
    }

    pub(crate) fn hosted(host: Arc<dyn Hosted>, prefix: &str) -> Self {
        Self { client: Some(Given::Hosted(host)), ..prefix.into() }
    }

    /// Logs in to S3 with these keys, whatever the environment holds.
    #[must_use]
    pub fn credentials(self, access_key_id: &str, secret_access_key: &str, token: Option<&str>) -> Self {
        let keys =
            self.storage_option("access_key_id", access_key_id).storage_option("secret_access_key", secret_access_key);
        token.into_iter().fold(keys, |keys, token| keys.storage_option("token", token))
    }

    /// A setting of the service's client by `object_store`'s name for it, such as `region` or `account_key`.
    ///
    /// It outranks the environment. An unknown name is an error when the location is opened.
    #[must_use]
    pub fn storage_option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.reach.options.push((name.into(), value.into()));
        self
    }

    /// Whether to send requests unsigned, as public buckets allow.
    #[must_use]
    pub fn anonymous(self, anonymous: bool) -> Self {
        Self { reach: Reach { anonymous, ..self.reach }, ..self }
    }

    /// The URL of the service, where it is not the provider's own.
    #[must_use]
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        Self { reach: Reach { endpoint: Some(url.into()), ..self.reach }, ..self }
    }

    /// Logs in to S3 with the static keys of this AWS profile, whatever the environment holds.
    #[must_use]
    pub fn profile(self, name: impl Into<String>) -> Self {
        Self { reach: Reach { profile: Some(name.into()), ..self.reach }, ..self }
    }

    /// An output with a server or a login of its own. What it does not bring stays as for the inputs.
    pub(crate) fn with_own(mut self, endpoint: Option<&str>, profile: Option<&str>) -> Self {
        if let Some(name) = profile {
            #[cfg(feature = "remote")]
            if let Some(url) = super::remote::endpoint_of_profile(name) {
                self = self.endpoint(url);
            }
            // They would outrank the profile.
            self.reach.options.clear();
            self = self.profile(name).anonymous(false);
        }
        endpoint.into_iter().fold(self, Self::endpoint)
    }

    /// How many requests to keep in flight. The default is 32.
    #[must_use]
    pub fn concurrency(self, requests: usize) -> Self {
        Self { concurrency: requests.clamp(1, 1024), ..self }
    }

    /// What writing an object of up to this size holds in memory: a part, and the copy that a retry needs.
    pub(crate) fn unsent_bytes(&self, object_bytes: u64) -> u64 {
        if matches!(self.place(), Ok(Place::Local(_))) { 0 } else { 2 * object_bytes.min(super::FIRST_PART_BYTES) }
    }

    /// Whether a chunk's key must be `c/0/0`, since the store keeps chunks by index, as Icechunk does.
    pub(crate) fn needs_standard_keys(&self) -> bool {
        matches!(&self.client, Some(Given::Hosted(host)) if host.needs_metadata_first())
    }

    /// As it was given, with any secret in it.
    pub(crate) fn text(&self) -> &Path {
        &self.text
    }

    /// Another place, reached with the same options.
    pub(crate) fn moved_to(&self, text: &Path) -> Self {
        Self { text: text.to_owned(), ..self.clone() }
    }

    fn url(&self) -> Option<Result<Url>> {
        let (scheme, _) = self.text.to_str()?.split_once("://")?;
        let parsed = || {
            Url::parse(&self.text.to_string_lossy())
                .map_err(|cause| error!(InvalidArgument, "the {scheme}:// URL is malformed: {cause}"))
        };
        scheme.chars().all(|letter| letter.is_ascii_alphanumeric()).then(parsed)
    }

    /// Whether it lies in a caller's own store, whose name is not known.
    pub(super) fn is_given(&self) -> bool {
        self.client.is_some()
    }

    /// The place exactly as it was written.
    pub(super) fn place(&self) -> Result<Place> {
        if self.members.is_some() {
            bail!(InvalidArgument, "one store or file is needed here, and not {self}");
        }
        if let Some(client) = &self.client {
            return Ok(Place::Given(client.clone(), self.text.to_string_lossy().trim_matches('/').to_owned()));
        }
        match self.url().transpose()? {
            None => Ok(Place::Local(self.text.clone())),
            Some(url) if url.scheme() != "file" => Ok(Place::Remote(url)),
            Some(url) => url
                .to_file_path()
                .map(Place::Local)
                .map_err(|()| error!(InvalidArgument, "{self} is not a path on this machine")),
        }
    }

    /// The folder that is meant, also where one of its metadata files was named.
    pub(super) fn root(&self, Opener { landmarks, .. }: &Opener) -> Result<Place> {
        let landmarks = landmarks.all;
        let mut place = self.place()?;
        match &mut place {
            Place::Local(path) if path.is_file() && landmarks.iter().any(|name| path.ends_with(name)) => {
                *path = std::path::absolute(&path)?;
                path.pop();
            }

            Place::Remote(url) => {
                let path = url.path().trim_end_matches('/').to_owned();
                let (folder, name) = super::split(&path);
                url.set_path(if landmarks.contains(&name) { folder } else { &path });
            }
            _ => {}
        }
        Ok(place)
    }

    /// The local files and folders that it is known to lie in.
    pub(super) fn local_paths(&self, opener: &Opener) -> Result<Vec<PathBuf>> {
        Ok(match self.root(opener)? {
            Place::Local(path) => vec![path],
            Place::Given(Given::Hosted(host), _) => host.local_paths().to_vec(),
            _ => Vec::new(),
        })
    }

    pub(crate) fn open(&self, opener: &Opener) -> Result<Opened> {
        let store: Arc<dyn Store> = match self.root(opener)? {
            Place::Local(path) => return open_local(&path, opener),
            #[cfg(feature = "remote")]
            Place::Remote(url) => Arc::new(super::remote::Remote::new(&url, &self.reach, self.concurrency, opener)?),
            #[cfg(feature = "remote")]
            Place::Given(Given::Client(client), prefix) => {
                Arc::new(super::remote::Remote::given(client, &prefix, self.concurrency, opener)?)
            }
            Place::Given(Given::Hosted(host), prefix) => {
                let meter = opener.meter.clone();
                let stop = opener.stop.clone();
                Arc::new(HostedStore { host, prefix: prefix.into(), concurrency: self.concurrency, meter, stop })
            }
            #[cfg(not(feature = "remote"))]
            Place::Remote(_) => bail!(Unsupported, "{self} needs chunkscan's `remote` feature"),
        };
        Ok(Opened::Folder(store))
    }

    /// Opens what is known to be no file.
    pub(crate) fn open_folder(&self, opener: &Opener) -> Result<Arc<dyn Store>> {
        match self.open(opener)? {
            Opened::Folder(store) => Ok(store),
            Opened::File(_) => bail!(NotFound, "{self} is a file, not a folder"),
        }
    }
}

fn open_local(path: &Path, opener: &Opener) -> Result<Opened> {
    let shown = path.display();
    match path.metadata() {
        Ok(metadata) if metadata.is_dir() => Ok(Opened::Folder(Arc::new(Local::new(path, opener)?))),
        Ok(metadata) if metadata.is_file() => super::single::open(path, opener).map(Opened::File),
        Ok(_) => Err(error!(NotFound, "{shown} is neither a folder nor an ordinary file").naming_input()),
        Err(cause) if let Some(file) = path.ancestors().find(|above| above.is_file()) => {
            let effect = format_args!("names an array in the file {}", file.display());
            Err(Error::from(cause).during(shown).suggest("arrays", Some("..."), effect))
        }
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(Error::from(cause).during(shown)),
        Err(_) if path.is_symlink() => Err(error!(Io, "{shown} is a dangling link").naming_input()),
        Err(_) => Err(error!(NotFound, "{shown} does not exist").naming_input()),
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.url() {
            None if self.client.is_some() => write!(f, "the given store at /{}", self.text.display()),
            None => self.text.display().fmt(f),
            Some(Err(_)) => f.write_str("a malformed URL"),
            Some(Ok(url)) => {
                write!(f, "{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
            }
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Location({self})")
    }
}
