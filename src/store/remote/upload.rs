//! Writing an object to a bucket, whole or in parts.

use std::io::{self, Write};
use std::time::Duration;

use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};

use super::Remote;
use crate::error::Result;
use crate::store::{Draft, Stamp};

/// How long a stopped job waits for an abort. It must end soon, even if the server does not answer.
const ABORT_GRACE: Duration = Duration::from_secs(1);

/// S3 takes 10,000 parts. Some services want them all of one size, so they grow only when half are used.
fn part_bytes(number: usize) -> usize {
    const FIRST: usize = crate::store::FIRST_PART_BYTES as usize;
    const LARGEST: usize = 4000 << 20;
    let doublings = number.saturating_sub(4500) / 500;
    (FIRST << doublings.min(9)).min(LARGEST)
}

pub(super) struct Upload {
    store: Remote,
    path: Path,
    unsent: Vec<u8>,
    /// An upload in parts that has begun. A bucket keeps and bills it until it is completed or aborted.
    parts: Option<Box<dyn MultipartUpload>>,
    parts_sent: usize,
    replaces: Option<(String, Stamp)>,
}

impl Upload {
    pub fn new(store: &Remote, key: &str, replaces: Option<&Stamp>) -> Result<Self> {
        let replaces = replaces.map(|stamp| (key.to_owned(), stamp.clone()));
        Ok(Self {
            store: store.clone(),
            path: store.path(key)?,
            unsent: Vec::new(),
            parts: None,
            parts_sent: 0,
            replaces,
        })
    }

    fn send_part(&mut self) -> Result<&mut Box<dyn MultipartUpload>> {
        let client = &self.store.client;
        let parts = match &mut self.parts {
            Some(parts) => parts,
            none => none.insert(client.wait(client.store().put_multipart(&self.path))?),
        };
        let bytes = std::mem::take(&mut self.unsent);
        client.wait(async { parts.put_part(bytes.into()).await })?;
        self.parts_sent += 1;
        Ok(parts)
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.len() == part_bytes(self.parts_sent) {
            self.send_part().map_err(io::Error::other)?;
        }
        let taken = bytes.len().min(part_bytes(self.parts_sent) - self.unsent.len());
        self.unsent.extend_from_slice(&bytes[..taken]);
        self.store.meter.bytes_written.add(taken as u64);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft for Upload {
    fn commit(mut self: Box<Self>) -> Result<bool> {
        let client = self.store.client.clone();
        if let Some((key, judged)) = &self.replaces
            && self.store.unchanged(&[(key, judged)])? != [true]
        {
            return Ok(false);
        }
        if self.parts.is_some() {
            client.wait(self.send_part()?.complete())?;
            self.parts = None;
        } else {
            client.wait(client.store().put(&self.path, std::mem::take(&mut self.unsent).into()))?;
        }
        Ok(true)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(parts) = &mut self.parts {
            _ = self.store.client.outcome(ABORT_GRACE, parts.abort());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_thousand_parts_hold_terabytes_and_each_is_of_a_size_that_services_take() {
        let sizes: Vec<usize> = (0..10_000).map(part_bytes).collect();
        assert!(sizes.iter().sum::<usize>() > 5 << 40);
        assert!(sizes.is_sorted() && sizes[9999] <= 4000 << 20);
        assert_eq!([sizes[0], sizes[4999], sizes[5000]], [8 << 20, 8 << 20, 16 << 20]);
    }
}
