//! Where a store is, as people write it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use url::Url;

use super::local::Local;
use super::{METADATA_FILES, Opener, Store};
use crate::error::{Error, Result, bail, error};

/// A path, or a `file://`, `s3://`, `gs://`, `az://` or `http(s)://` URL, with the options for reaching it.
///
/// Strings and paths convert to it. It may name a store's `zarr.json` or `.zarray` instead of its folder.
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
}

/// The server and the login of a remote store.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Reach {
    pub anonymous: bool,
    pub endpoint: Option<String>,
    pub profile: Option<String>,
    pub options: Vec<(String, String)>,
}

pub(super) enum Place {
    Local(PathBuf),
    Remote(Url),
}

impl<P: AsRef<Path>> From<P> for Location {
    fn from(text: P) -> Self {
        Self { text: text.as_ref().to_owned(), reach: Reach::default(), concurrency: 32 }
    }
}

impl Location {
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
            self = self.profile(name).anonymous(false);
        }
        endpoint.into_iter().fold(self, Self::endpoint)
    }

    /// How many requests to keep in flight. The default is 32.
    #[must_use]
    pub fn concurrency(self, requests: usize) -> Self {
        Self { concurrency: requests.clamp(1, 1024), ..self }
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

    /// The place exactly as it was written.
    pub(super) fn place(&self) -> Result<Place> {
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
    pub(super) fn root(&self) -> Result<Place> {
        let mut place = self.place()?;
        match &mut place {
            Place::Local(path) if path.is_file() && METADATA_FILES.iter().any(|name| path.ends_with(name)) => {
                *path = std::path::absolute(&path)?;
                path.pop();
            }
            Place::Local(_) => {}
            Place::Remote(url) => {
                let path = url.path().trim_end_matches('/').to_owned();
                let (folder, name) = super::split(&path);
                url.set_path(if METADATA_FILES.contains(&name) { folder } else { &path });
            }
        }
        Ok(place)
    }

    pub(crate) fn open(&self, opener: &Opener) -> Result<Arc<dyn Store>> {
        match self.root()? {
            Place::Local(path) => {
                require_folder(&path)?;
                Ok(Arc::new(Local::new(&path, &opener.meter)?))
            }
            #[cfg(feature = "remote")]
            Place::Remote(url) => {
                Ok(Arc::new(super::remote::Remote::new(&url, &self.reach, self.concurrency, opener)?))
            }
            #[cfg(not(feature = "remote"))]
            Place::Remote(_) => bail!(Unsupported, "{self} needs chunkscan's `remote` feature"),
        }
    }
}

/// Says what to do about the files that people bring instead of a store.
fn require_folder(path: &Path) -> Result<()> {
    use std::io::{ErrorKind, Read};
    let shown = path.display();
    let metadata = match path.metadata() {
        Ok(metadata) if metadata.is_dir() => return Ok(()),
        Ok(metadata) => metadata,
        Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(Error::from(cause).during(shown)),
        Err(_) if path.is_symlink() => bail!(Io, "{shown} is a dangling link"),
        Err(_) => bail!(NotFound, "{shown} does not exist"),
    };
    let mut magic = Vec::new();
    if metadata.is_file() {
        std::fs::File::open(path)
            .and_then(|file| file.take(4).read_to_end(&mut magic))
            .map_err(|cause| Error::from(cause).during(&shown))?;
    }
    match magic[..] {
        [b'C', b'D', b'F', _] | [0x89, b'H', b'D', b'F'] => bail!(
            Unsupported,
            "{shown} is a netCDF or HDF5 file, not a Zarr store: open it with xarray and use chunkscan.xarray \
             from Python, or convert it with Dataset.to_zarr"
        ),
        [b'P', b'K', ..] => bail!(Unsupported, "{shown} is a zip file: unzip it, and name the Zarr folder inside"),
        _ => bail!(NotFound, "{shown} is a file, but a Zarr store is a folder"),
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.url() {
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
