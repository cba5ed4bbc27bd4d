//! A profile in AWS's `config` and `credentials` files, read as botocore reads them.

use std::collections::HashMap;
use std::env;
use std::path::PathBuf;

use crate::error::{Error, Result, bail, error};

/// A section's settings by their names in lower case. A nested one has both names, as in `s3.endpoint_url`.
type Section = HashMap<String, String>;

#[derive(Default)]
pub(super) struct Profile {
    pub name: String,
    /// Whether either file has a section for it, even an empty one.
    exists: bool,
    values: Section,
    /// The section that its `services` names, if there is one.
    services: Option<Section>,
}

/// An empty variable counts as unset.
pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Profile {
    /// Only the profile `default` need not exist.
    pub fn read(name: &str) -> Result<Self> {
        let config = read_file("AWS_CONFIG_FILE", "config")?;
        let credentials = read_file("AWS_SHARED_CREDENTIALS_FILE", "credentials")?;
        let mut profile = Self { name: name.to_owned(), exists: false, values: Section::new(), services: None };
        for (header, section) in &config {
            if name_in(header, "profile") == Some(name) || header == "default" && name == "default" {
                profile.add(section);
            }
        }
        for (header, section) in &credentials {
            if header == name {
                profile.add(section);
            }
        }
        if !profile.exists && name != "default" {
            bail!(InvalidArgument, "there is no AWS profile {name:?} in the credentials file or the config file");
        }
        if let Some(wanted) = profile.get("services") {
            let found = config.iter().find(|(header, _)| name_in(header, "services") == Some(wanted));
            profile.services = found.map(|(_, section)| section.clone());
        }
        Ok(profile)
    }

    fn add(&mut self, section: &Section) {
        self.exists = true;
        self.values.extend(section.clone());
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The server that it names for S3, or else for all services.
    pub fn endpoint(&self) -> Result<Option<&str>> {
        if let (Some(missing), None) = (self.get("services"), &self.services) {
            bail!(InvalidArgument, "the AWS profile {:?} names the services {missing:?}, which are missing", self.name);
        }
        let own = self.services.as_ref().and_then(|services| services.get("s3.endpoint_url"));
        Ok(own.map(String::as_str).or(self.get("endpoint_url")))
    }

    pub fn has_keys(&self) -> bool {
        self.get("aws_access_key_id").is_some()
    }

    /// The setting by which it logs in, if that is not by static keys.
    pub fn other_login(&self) -> Option<&str> {
        let is_login = |key: &&str| {
            ["role_arn", "credential_process", "sso_", "login_"].iter().any(|start| key.starts_with(start))
        };
        self.values.keys().map(String::as_str).filter(is_login).min()
    }
}

/// The name in a header such as `profile lab` or `profile "my lab"`.
fn name_in<'a>(header: &'a str, kind: &str) -> Option<&'a str> {
    let (word, name) = header.split_once(char::is_whitespace)?;
    (word == kind).then(|| name.trim().trim_matches(['"', '\'']))
}

/// Each section with its header. A file that does not exist has none.
fn read_file(variable_name: &str, usual_name: &str) -> Result<Vec<(String, Section)>> {
    let given = PathBuf::from(variable(variable_name).unwrap_or_else(|| format!("~/.aws/{usual_name}")));
    let path = match (given.strip_prefix("~"), env::home_dir()) {
        (Ok(below_home), Some(home)) => home.join(below_home),
        _ => given,
    };
    if !path.exists() {
        return Ok(Vec::new());
    }
    let text = std::fs::read_to_string(&path).map_err(|cause| Error::from(cause).during(path.display()))?;
    // The parser's own message may quote a secret.
    let file = ini::Ini::load_from_str_noescape(&flattened(text.trim_start_matches('\u{feff}')))
        .map_err(|cause| error!(InvalidArgument, "{} is malformed at line {}", path.display(), cause.line))?;
    let mut sections = Vec::new();
    for (header, settings) in &file {
        let settings = settings.iter().map(|(key, value)| (key.to_ascii_lowercase(), value.to_owned()));
        sections.push((header.unwrap_or_default().to_owned(), settings.collect()));
    }
    Ok(sections)
}

/// The same lines without what AWS adds to INI: a remark after a header, and settings indented below another.
fn flattened(text: &str) -> String {
    let mut flat = String::new();
    // The indent and the name of the last setting that is not nested.
    let mut parent: Option<(usize, &str)> = None;
    for line in text.lines() {
        let content = line.trim();
        let indent = line.len() - line.trim_start().len();
        match parent {
            _ if content.is_empty() || content.starts_with(['#', ';']) => {}
            _ if content.starts_with('[') => {
                flat += content.split_inclusive(']').next().unwrap_or(content);
                parent = None;
            }
            Some((outer, name)) if indent > outer => flat += &format!("{name}.{content}"),
            _ => {
                flat += content;
                parent = content.split(['=', ':']).next().map(|name| (indent, name.trim()));
            }
        }
        flat.push('\n');
    }
    flat
}
