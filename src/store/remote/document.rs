//! Checking the XML that a bucket answers with. `object_store` takes any document with the status 200 as complete.

use std::ops::Range;

use object_store::path::Path;
use quick_xml::events::Event;

/// Why an answer cannot be used.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    /// Asking again may help.
    Passing(String),
    Lasting(String),
    /// The object ends before the range that was asked for.
    PastTheEnd,
}

/// The parts of a document that matter here.
#[derive(Default)]
struct Outline {
    root: String,
    /// The name and the text of each child of the root.
    fields: Vec<(String, String)>,
    /// The bytes of each key or prefix that is no file of a store.
    strays: Vec<Range<usize>>,
}

impl Outline {
    fn read(text: &str) -> Option<Self> {
        let mut reader = quick_xml::Reader::from_str(text);
        let mut outline = Self::default();
        // The name of each open element, where it starts, and where its content starts.
        let mut open: Vec<(String, usize, usize)> = Vec::new();
        let mut is_stray = false;
        loop {
            let before = reader.buffer_position() as usize;
            match reader.read_event().ok()? {
                Event::Start(tag) => {
                    let name = String::from_utf8_lossy(tag.local_name().as_ref()).into_owned();
                    if open.is_empty() {
                        outline.root.clone_from(&name);
                    }
                    open.push((name, before, reader.buffer_position() as usize));
                }
                Event::Empty(tag) if open.is_empty() => {
                    outline.root = String::from_utf8_lossy(tag.local_name().as_ref()).into_owned();
                    return Some(outline);
                }
                Event::End(_) => {
                    let (name, start, content) = open.pop()?;
                    let Some((parent, ..)) = open.last() else { return Some(outline) };
                    let content = || quick_xml::escape::unescape(&text[content..before]).ok();
                    match (parent.as_str(), name.as_str()) {
                        ("Contents", "Key") | ("Blob", "Name") => is_stray = !is_key(&content()?),
                        ("CommonPrefixes", "Prefix") | ("BlobPrefix", "Name") => {
                            let prefix = content()?;
                            is_stray = !is_key(prefix.strip_suffix('/').unwrap_or(&prefix));
                        }
                        (_, "Contents" | "Blob" | "CommonPrefixes" | "BlobPrefix") => {
                            let end = reader.buffer_position() as usize;
                            outline.strays.extend(std::mem::take(&mut is_stray).then_some(start..end));
                        }
                        (_, "Blobs") => {}
                        _ if open.len() == 1 => outline.fields.push((name, content()?.trim().to_owned())),
                        _ => {}
                    }
                }
                Event::Eof => return None,
                _ => {}
            }
        }
    }

    fn field(&self, name: &str) -> &str {
        self.fields.iter().find(|(own, _)| own == name).map_or("", |(_, text)| text)
    }

    fn is_passing_error(&self) -> bool {
        const CODES: [&str; 5] = ["InternalError", "SlowDown", "ServiceUnavailable", "RequestTimeout", "ServerBusy"];
        self.root == "Error" && CODES.contains(&self.field("Code"))
    }
}

/// A folder marker ends in a slash, and a key with `//` is one that no reader would ask for.
fn is_key(key: &str) -> bool {
    !key.is_empty() && Path::parse(key).is_ok_and(|path| path.as_ref() == key)
}

/// Whether `body` is an error that asks to be tried again, whatever its status.
pub(super) fn is_passing_error(body: &[u8]) -> bool {
    Outline::read(&String::from_utf8_lossy(body)).is_some_and(|outline| outline.is_passing_error())
}

fn require_root(text: &str, roots: &[&str]) -> Result<Outline, Flaw> {
    let unexpected = || format!("the answer is no {}: {:.200}", roots[0], text.trim());
    match Outline::read(text) {
        Some(outline) if roots.contains(&outline.root.as_str()) => Ok(outline),
        Some(outline) if outline.is_passing_error() => Err(Flaw::Passing(unexpected())),
        None if text.trim().is_empty() || roots.iter().any(|root| text.contains(root)) => {
            Err(Flaw::Passing(format!("the {} is cut short", roots[0])))
        }
        _ => Err(Flaw::Lasting(unexpected())),
    }
}

/// Fails unless `body` is a whole document with this root.
pub(super) fn require(body: &[u8], root: &str) -> Result<(), Flaw> {
    require_root(&String::from_utf8_lossy(body), &[root]).map(drop)
}

/// The page without its stray entries, if it is the last or leads on. `token` is the one that it was asked for with.
pub(super) fn checked_listing(body: &[u8], token: Option<&str>) -> Result<String, Flaw> {
    let text = String::from_utf8_lossy(body);
    let text = text.trim_start_matches('\u{feff}');
    let outline = require_root(text, &["ListBucketResult", "EnumerationResults"])?;
    let next = outline.field(if outline.root == "ListBucketResult" { "NextContinuationToken" } else { "NextMarker" });
    if next.is_empty() && outline.field("IsTruncated").eq_ignore_ascii_case("true") {
        return Err(Flaw::Lasting("the listing is truncated, but gives no token to go on with".into()));
    }
    if token == Some(next) {
        return Err(Flaw::Lasting("the listing does not move on: a page leads to itself".into()));
    }
    let mut kept = String::with_capacity(text.len());
    let mut position = 0;
    for stray in outline.strays {
        kept.push_str(text.get(position..stray.start).unwrap_or_default());
        position = stray.end;
    }
    Ok(kept + &text[position..])
}
