//! Writing an object to a bucket, whole or in parts.

use std::io::{self, Write};

use bytes::Bytes;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutMode};

use super::client::STOP_INTERVAL;
use super::{CLEARING_GRACE, Remote};
use crate::error::Result;
use crate::store::{Draft, Expected};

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
    expected: Expected,
}

impl Upload {
    pub fn new(store: &Remote, key: &str, expected: Expected) -> Result<Self> {
        let path = store.path(key)?;
        Ok(Self { store: store.clone(), path, unsent: Vec::new(), parts: None, parts_sent: 0, expected })
    }

    /// Looks at what the key holds. Returns the condition that it still does, unless that is not what was expected.
    fn condition(&self) -> Result<Option<PutMode>> {
        let found = || self.store.fetch(&self.path, Some(0..1));
        Ok(match &self.expected {
            Expected::Anything => Some(PutMode::Overwrite),
            Expected::Nothing => found()?.is_none().then_some(PutMode::Create),
            Expected::Still(judged) => match found()? {
                Some(now) if !now.stamp.is_still(judged) => None,
                Some(now) if now.version.e_tag.is_none() => Some(PutMode::Overwrite),
                Some(now) => Some(PutMode::Update(now.version)),
                None => None,
            },
        })
    }

    fn send_whole(&self, bytes: Bytes) -> Result<bool> {
        use object_store::Error::{AlreadyExists, NotImplemented, Precondition};

        let client = &self.store.client;
        let mode = match self.expected {
            Expected::Nothing => Some(PutMode::Create),
            _ => self.condition()?,
        };
        let Some(mode) = mode else { return Ok(false) };
        let store = client.store();
        match client.outcome(STOP_INTERVAL, store.put_opts(&self.path, bytes.clone().into(), mode.into()))? {
            Ok(_) => Ok(true),
            // A write whose answer was lost is tried again, and then meets itself.
            Err(AlreadyExists { .. } | Precondition { .. }) => {
                Ok(self.store.fetch(&self.path, None)?.is_some_and(|found| found.bytes == bytes))
            }
            // The client has no conditional writes, or was told that the service has none.
            Err(NotImplemented { .. }) => {
                if self.condition()?.is_none() {
                    return Ok(false);
                }
                client.wait(store.put(&self.path, bytes.into()))?;
                Ok(true)
            }
            Err(cause) => Err(client.failed(cause)),
        }
    }

    fn send_part(&mut self) -> Result<()> {
        let client = &self.store.client;
        let parts = match &mut self.parts {
            Some(parts) => parts,
            none => none.insert(client.wait(client.store().put_multipart(&self.path))?),
        };
        let bytes = std::mem::take(&mut self.unsent);
        client.wait(async { parts.put_part(bytes.into()).await })?;
        self.parts_sent += 1;
        Ok(())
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
        if self.parts.is_none() {
            let bytes = std::mem::take(&mut self.unsent);
            return self.send_whole(bytes.into());
        }
        let client = self.store.client.clone();
        self.send_part()?;
        // An upload in parts takes no condition, so the look comes as late as it can.
        if self.condition()?.is_none() {
            return Ok(false);
        }
        if let Some(parts) = &mut self.parts {
            client.wait(parts.complete())?;
        }
        self.parts = None;
        Ok(true)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(parts) = &mut self.parts {
            _ = self.store.client.outcome(CLEARING_GRACE, parts.abort());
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
