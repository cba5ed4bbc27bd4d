//! Whose credentials a client gets. A login that cannot be used is an error, never a reason to try another.

use std::collections::HashMap;
use std::env;

use object_store::aws::AmazonS3ConfigKey as S3;
use object_store::azure::AzureConfigKey as Azure;
use object_store::gcp::GoogleConfigKey as Google;

use super::aws_profile::{Profile, variable};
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
            self.remove(login);
        }
        self.0.extend(other.0);
    }

    fn remove<K: Key>(&mut self, keys: &[K]) {
        self.0.retain(|(name, _)| keys.iter().all(|key| key.as_ref() != name));
    }

    fn set_s3_endpoint(&mut self, url: &str) {
        self.set(S3::Endpoint, url);
        self.set(S3::S3Endpoint, url);
    }
}

const S3_KEYS: [S3; 3] = [S3::AccessKeyId, S3::SecretAccessKey, S3::Token];
const S3_ENDPOINTS: [S3; 2] = [S3::Endpoint, S3::S3Endpoint];

/// In botocore's order: options, the environment, then the profile. A profile that the caller names outranks the environment.
pub(super) fn for_s3(reach: &Reach) -> Result<Settings> {
    let mut settings = Settings::from_environment::<S3>("AWS_");
    let mut options = Settings::from_options::<S3>(reach)?;
    let named = reach.profile.clone().or(variable("AWS_PROFILE")).or(variable("AWS_DEFAULT_PROFILE"));
    let profile_is_first = reach.profile.is_some();
    let has_keys = settings.has_any(&S3_KEYS[..2]) || options.has_any(&S3_KEYS[..2]);
    let has_endpoint = reach.endpoint.is_some() || settings.has_any(&S3_ENDPOINTS) || options.has_any(&S3_ENDPOINTS);
    let profile = match Profile::read(named.as_deref().unwrap_or("default")) {
        // Then the profile decides neither who asks nor where a signed request goes.
        Err(_) if !profile_is_first && (reach.anonymous || has_keys && has_endpoint) => Profile::default(),
        profile => profile?,
    };

    let region = variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION"));
    if let Some(region) = preferred(region.as_deref(), profile.get("region"), profile_is_first) {
        settings.set(S3::Region, region);
    }

    let endpoint = settings.get(S3::S3Endpoint).or(settings.get(S3::Endpoint)).map(str::to_owned);
    settings.remove(&S3_ENDPOINTS);
    if let Some(url) = reach.endpoint.as_deref().or(options.get(S3::S3Endpoint)).or(options.get(S3::Endpoint)) {
        settings.set_s3_endpoint(url);
    } else if !ignores_endpoints(&profile)
        && let Some(url) = preferred(endpoint.as_deref(), profile.endpoint()?, profile_is_first)
    {
        settings.set_s3_endpoint(url);
    }

    let uses_profile = match named {
        _ if reach.anonymous => false,
        Some(_) => profile_is_first || !has_keys,
        None => !has_keys && uses_default_profile(&profile, &settings)?,
    };
    if uses_profile {
        settings.outrank_by(keys_of(&profile)?, &S3_KEYS);
    }
    options.remove(&S3_ENDPOINTS);
    settings.outrank_by(options, &S3_KEYS);
    Ok(settings)
}

fn preferred<'a>(environment: Option<&'a str>, profile: Option<&'a str>, profile_is_first: bool) -> Option<&'a str> {
    if profile_is_first { profile.or(environment) } else { environment.or(profile) }
}

fn ignores_endpoints(profile: &Profile) -> bool {
    let in_environment = variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS");
    let switch = in_environment.as_deref().or(profile.get("ignore_configured_endpoint_urls"));
    switch.is_some_and(|switch| switch.eq_ignore_ascii_case("true"))
}

/// The server that a profile names for itself. What is wrong with the profile shows when its keys are read.
pub(in crate::store) fn endpoint_of_profile(name: &str) -> Option<String> {
    Profile::read(name).ok()?.endpoint().ok()?.map(str::to_owned)
}

/// Without keys or a named profile, the order is a web identity, the default profile, a container, and the machine's role.
fn uses_default_profile(profile: &Profile, environment: &Settings) -> Result<bool> {
    let has_both = |pair: [S3; 2], names: &str| match pair.map(|key| environment.get(key).is_some()) {
        [true, true] => Ok(true),
        [false, false] => Ok(false),
        _ => Err(error!(Unsupported, "a login by only one of {names} is not supported: set both, or set keys")),
    };
    if has_both([S3::RoleArn, S3::WebIdentityTokenFile], "AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE")? {
        return Ok(false);
    }
    if profile.has_keys() || profile.other_login().is_some() {
        return Ok(true);
    }
    has_both(
        [S3::ContainerCredentialsFullUri, S3::ContainerAuthorizationTokenFile],
        "AWS_CONTAINER_CREDENTIALS_FULL_URI and AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    )?;
    Ok(false)
}

fn keys_of(profile: &Profile) -> Result<Settings> {
    let name = &profile.name;
    if let Some(key) = profile.other_login() {
        bail!(
            Unsupported,
            "the AWS profile {name:?} logs in by {key}, which is not supported: put its keys in the environment, \
             as `aws configure export-credentials --format env` prints them"
        );
    }
    let (Some(id), Some(secret)) = (profile.get("aws_access_key_id"), profile.get("aws_secret_access_key")) else {
        bail!(InvalidArgument, "the AWS profile {name:?} lacks aws_access_key_id or aws_secret_access_key");
    };
    let mut keys = Settings::default();
    keys.set(S3::AccessKeyId, id);
    keys.set(S3::SecretAccessKey, secret);
    if let Some(token) = profile.get("aws_session_token").or(profile.get("aws_security_token")) {
        keys.set(S3::Token, token);
    }
    Ok(keys)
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
    let part = |name: &str| parts.get(name).copied();
    let mut settings = Settings::default();
    if part("usedevelopmentstorage").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        settings.set(Azure::UseEmulator, "true");
        return Ok(settings);
    }
    let host = part("blobendpoint").and_then(|url| Some(url::Url::parse(url).ok()?.host_str()?.to_owned()));
    let Some(account) = part("accountname").or_else(|| host.as_deref()?.split('.').next()) else {
        bail!(InvalidArgument, "AZURE_STORAGE_CONNECTION_STRING has neither an AccountName nor a BlobEndpoint");
    };
    settings.set(Azure::AccountName, account);
    let scheme = part("defaultendpointsprotocol").unwrap_or("https");
    let suffix = part("endpointsuffix").unwrap_or("core.windows.net");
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
