//! Whose credentials a client gets. A login that cannot be used is an error, never a reason to try another.

use std::collections::HashMap;
use std::env;
use std::path::PathBuf;

use object_store::aws::AmazonS3ConfigKey as S3;
use object_store::azure::AzureConfigKey as Azure;
use object_store::gcp::GoogleConfigKey as Google;

use crate::error::{Error, Result, bail, error};
use crate::store::location::Reach;

/// A client's configuration by `object_store`'s own names. A later entry outranks an earlier one.
#[derive(Default)]
pub(super) struct Settings(pub Vec<(String, String)>);

/// One service's names for settings.
trait Key: std::str::FromStr + AsRef<str> {}

impl<K: std::str::FromStr + AsRef<str>> Key for K {}

impl Settings {
    fn from_environment<K: Key>(prefix: &str) -> Self {
        let mut settings = Self::default();
        for (name, value) in env::vars_os() {
            if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
                && name.starts_with(prefix)
                && !value.is_empty()
                && let Ok(key) = name.to_ascii_lowercase().parse::<K>()
            {
                settings.set(key, value);
            }
        }
        settings
    }

    fn from_options<K: Key>(reach: &Reach) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in &reach.options {
            let unknown = |_| error!(InvalidArgument, "this service has no storage option {name:?}");
            settings.set(name.to_ascii_lowercase().parse::<K>().map_err(unknown)?, value);
        }
        Ok(settings)
    }

    fn set(&mut self, key: impl AsRef<str>, value: &str) {
        self.0.push((key.as_ref().to_owned(), value.to_owned()));
    }

    pub fn get(&self, key: impl AsRef<str>) -> Option<&str> {
        self.0.iter().rfind(|(name, _)| name == key.as_ref()).map(|(_, value)| value.as_str())
    }

    fn has_any<K: Key>(&self, keys: &[K]) -> bool {
        keys.iter().any(|key| self.get(key).is_some())
    }

    /// Puts `other` above these. If it has any of `login`, none of ours is kept, since half of each is nobody.
    fn outrank_by<K: Key>(&mut self, other: Self, login: &[K]) {
        if other.has_any(login) {
            self.0.retain(|(name, _)| login.iter().all(|key| key.as_ref() != name));
        }
        self.0.extend(other.0);
    }

    fn set_s3_endpoint(&mut self, url: &str) {
        self.set(S3::Endpoint, url);
        self.set(S3::S3Endpoint, url);
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

const S3_KEYS: [S3; 3] = [S3::AccessKeyId, S3::SecretAccessKey, S3::Token];

pub(super) fn for_s3(reach: &Reach) -> Result<Settings> {
    let (mut given, options) = (Settings::from_environment::<S3>("AWS_"), Settings::from_options::<S3>(reach)?);
    // The less specific variable must not win by coming later.
    if let Some(region) = variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION")) {
        given.set(S3::Region, &region);
    }
    let has_keys = given.has_any(&S3_KEYS[..2]) || options.has_any(&S3_KEYS[..2]);
    let mut settings = Settings::default();
    if let Some(name) = &reach.profile {
        settings = given;
        settings.outrank_by(Profile::named(name)?.settings(!reach.anonymous)?, &S3_KEYS);
    } else {
        if !has_keys && !reach.anonymous {
            settings = implicit_login(&given)?;
        }

        if settings.has_any(&S3_KEYS) {
            given.0.retain(|(name, _)| name != S3::Token.as_ref());
        }
        if given.has_any(&[S3::Endpoint, S3::S3Endpoint]) {
            settings.0.retain(|(name, _)| name != S3::S3Endpoint.as_ref());
        }
        settings.0.extend(given.0);
    }
    if let Some(url) = options.get(S3::Endpoint) {
        settings.set_s3_endpoint(url);
    }
    settings.outrank_by(options, &S3_KEYS);
    if let Some(url) = &reach.endpoint {
        settings.set_s3_endpoint(url);
    }
    Ok(settings)
}

/// The server that a profile names for itself.
pub(in crate::store) fn endpoint_of_profile(name: &str) -> Option<String> {
    Profile::named(name).ok()?.values.remove("endpoint_url")
}

/// What AWS's own tools would use where there are no keys in the environment. With nothing, it is the machine's role.
fn implicit_login(environment: &Settings) -> Result<Settings> {
    if let Some(name) = variable("AWS_PROFILE").or(variable("AWS_DEFAULT_PROFILE")) {
        return Profile::named(&name)?.settings(true);
    }
    for (pair, names) in [
        ([S3::RoleArn, S3::WebIdentityTokenFile], "AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE"),
        (
            [S3::ContainerCredentialsFullUri, S3::ContainerAuthorizationTokenFile],
            "AWS_CONTAINER_CREDENTIALS_FULL_URI and AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        ),
    ] {
        match pair.map(|key| environment.get(key).is_some()) {
            [true, true] => return Ok(Settings::default()),
            [false, false] => {}
            _ => bail!(Unsupported, "a login by only one of {names} is not supported: set both, or set keys"),
        }
    }
    let profile = Profile::read("default")?;
    profile.settings(profile.values.contains_key("aws_access_key_id") || profile.other_login().is_some())
}

/// A section of AWS's two files.
struct Profile {
    name: String,
    values: HashMap<String, String>,
}

impl Profile {
    fn read(name: &str) -> Result<Self> {
        let file = |variable_name, default| {
            variable(variable_name).map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".aws").join(default)))
        };
        let in_config = if name == "default" { name.to_owned() } else { format!("profile {name}") };
        let mut values = HashMap::new();
        for (path, section) in [
            (file("AWS_CONFIG_FILE", "config"), &*in_config),
            (file("AWS_SHARED_CREDENTIALS_FILE", "credentials"), name),
        ] {
            let Some(path) = path.filter(|path| path.exists()) else { continue };
            let text = std::fs::read_to_string(&path).map_err(|cause| Error::from(cause).during(path.display()))?;
            // The parser's own message may quote a secret.
            let sections = ini::Ini::load_from_str_noescape(text.trim_start_matches('\u{feff}'))
                .map_err(|cause| error!(InvalidArgument, "{} is malformed at line {}", path.display(), cause.line))?;
            let entries = sections.section_all(Some(section)).flat_map(ini::Properties::iter);
            values.extend(entries.map(|(key, value)| (key.to_ascii_lowercase(), value.to_owned())));
        }
        Ok(Self { name: name.to_owned(), values })
    }

    fn named(name: &str) -> Result<Self> {
        let profile = Self::read(name)?;
        if profile.values.is_empty() {
            bail!(InvalidArgument, "there is no AWS profile {name:?} in the credentials file or the config file");
        }
        Ok(profile)
    }

    /// The setting by which it logs in, if that is not by static keys.
    fn other_login(&self) -> Option<&str> {
        let is_login = |key: &&str| {
            ["role_arn", "credential_process", "sso_", "login_"].iter().any(|start| key.starts_with(start))
        };
        self.values.keys().map(String::as_str).filter(is_login).min()
    }

    fn settings(&self, logs_in: bool) -> Result<Settings> {
        let (name, mut settings) = (&self.name, Settings::default());
        if logs_in {
            if let Some(key) = self.other_login() {
                bail!(
                    Unsupported,
                    "the AWS profile {name:?} logs in by {key}, which is not supported: put its keys in the environment, \
                     as `aws configure export-credentials --format env` prints them"
                );
            }
            for key in S3_KEYS {
                self.values.get(key.as_ref()).inspect(|value| settings.set(key, value));
            }
            if !S3_KEYS[..2].iter().all(|key| settings.get(key).is_some()) {
                bail!(InvalidArgument, "the AWS profile {name:?} lacks aws_access_key_id or aws_secret_access_key");
            }
        }
        self.values.get("region").inspect(|region| settings.set(S3::Region, region));
        self.values.get("endpoint_url").inspect(|url| settings.set_s3_endpoint(url));
        Ok(settings)
    }
}

pub(super) fn for_azure(reach: &Reach) -> Result<Settings> {
    const LOGIN: [Azure; 3] = [Azure::AccessKey, Azure::SasKey, Azure::Token];
    let mut settings = Settings::from_environment::<Azure>("AZURE_");
    variable("IDENTITY_ENDPOINT").inspect(|url| settings.set(Azure::MsiEndpoint, url));
    let options = Settings::from_options::<Azure>(reach)?;
    if let Some(text) = variable("AZURE_STORAGE_CONNECTION_STRING")
        && !settings.has_any(&LOGIN)
        && !options.has_any(&LOGIN)
    {
        settings.0.extend(connection_string(&text, reach.anonymous)?.0);
    }
    settings.outrank_by(options, &LOGIN);
    reach.endpoint.as_ref().inspect(|url| settings.set(Azure::Endpoint, url));
    Ok(settings)
}

fn connection_string(text: &str, anonymous: bool) -> Result<Settings> {
    let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
    let parts: HashMap<_, _> = pairs.map(|(name, value)| (name.trim().to_ascii_lowercase(), value.trim())).collect();
    let (part, mut settings) = (|name: &str| parts.get(name).copied(), Settings::default());
    if part("usedevelopmentstorage").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        settings.set(Azure::UseEmulator, "true");
        return Ok(settings);
    }
    let host = part("blobendpoint").and_then(|url| Some(url::Url::parse(url).ok()?.host_str()?.to_owned()));
    let Some(account) = part("accountname").or_else(|| host.as_deref()?.split('.').next()) else {
        bail!(InvalidArgument, "AZURE_STORAGE_CONNECTION_STRING has neither an AccountName nor a BlobEndpoint");
    };
    settings.set(Azure::AccountName, account);
    let (scheme, suffix) =
        (part("defaultendpointsprotocol").unwrap_or("https"), part("endpointsuffix").unwrap_or("core.windows.net"));
    settings.set(Azure::Endpoint, part("blobendpoint").unwrap_or(&format!("{scheme}://{account}.blob.{suffix}")));
    let (key, value, kind) = match (part("accountkey"), part("sharedaccesssignature")) {
        (Some(key), _) => (Azure::AccessKey, key, "access_key"),
        (_, Some(signature)) => (Azure::SasKey, signature, "sas_token"),
        _ if anonymous => return Ok(settings),
        _ => bail!(
            InvalidArgument,
            "AZURE_STORAGE_CONNECTION_STRING has neither an AccountKey nor a SharedAccessSignature"
        ),
    };
    settings.set(key, value);
    settings.set(Azure::CredentialType, kind);
    Ok(settings)
}

pub(super) fn for_google(reach: &Reach) -> Result<Settings> {
    const LOGIN: [Google; 3] = [Google::ServiceAccount, Google::ServiceAccountKey, Google::ApplicationCredentials];
    let mut settings = Settings::default();
    variable("SERVICE_ACCOUNT").inspect(|path| settings.set(Google::ServiceAccount, path));
    settings.0.extend(Settings::from_environment::<Google>("GOOGLE_").0);
    settings.outrank_by(Settings::from_options::<Google>(reach)?, &LOGIN);
    reach.endpoint.as_ref().inspect(|url| settings.set(Google::BaseUrl, url));

    if let Some(path) = settings.get(Google::ApplicationCredentials)
        && !reach.anonymous
        && !settings.has_any(&LOGIN[..2])
    {
        let bytes = std::fs::read(path).map_err(|cause| Error::from(cause).during(path))?;
        let login: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Some(kind) = login["type"].as_str().filter(|kind| !["service_account", "authorized_user"].contains(kind))
        {
            bail!(
                Unsupported,
                "{path} is a login of the type {kind}, which is not supported: use a service account's key"
            );
        }
    }
    Ok(settings)
}
