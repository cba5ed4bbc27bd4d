//! The bytes of an HDF5 file's metadata: cached, bounded, and with the store's own errors.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use hdf5_reader::checksum::jenkins_lookup3;
use hdf5_reader::error::Error as ParseError;
use hdf5_reader::io::Cursor;
use hdf5_reader::superblock::{HDF5_MAGIC, Superblock};
use hdf5_reader::{Storage, StorageBuffer};
use parking_lot::Mutex;

use crate::cache::Cache;
use crate::error::{Error, Result, bail, error};
use crate::format::file::File;
use crate::limits;
use crate::store::{Object, Span};

const CACHE_BYTES: u64 = 8 << 20;
/// What a read costs of the budget besides its bytes, so that many empty ones end too.
const COST_OF_A_READ: u64 = 32;

#[doc(hidden)]
impl From<ParseError> for Error {
    fn from(cause: ParseError) -> Self {
        match cause {
            ParseError::Io(ours) => ours.into(),
            ParseError::UnsupportedSuperblockVersion(_)
            | ParseError::UnsupportedLayoutVersion(_)
            | ParseError::UnsupportedDatatypeClass(_)
            | ParseError::UnsupportedEncoding(_)
            | ParseError::UnsupportedLinkType(_) => error!(Unsupported, "{cause}"),
            ParseError::InvalidData(what) if what.starts_with("invalid UTF-8") => {
                error!(Unsupported, "a name that is not UTF-8 is not supported")
            }
            _ => error!(Damaged, "the HDF5 metadata is unreadable: {cause}"),
        }
    }
}

/// Where the superblock starts: at 0, or after a user block of 512 bytes times a power of two.
pub(super) fn find_signature(file: &dyn Object) -> Result<Option<u64>> {
    let starts = std::iter::successors(Some(0u64), |start| start.checked_mul(2).map(|next| next.max(512)));
    for start in starts.take_while(|start| start + 8 <= file.stamp().size) {
        let mut signature = [0; 8];
        file.read(start, &mut signature)?;
        if signature == HDF5_MAGIC {
            return Ok(Some(start));
        }
    }
    Ok(None)
}

/// The parser takes the length before the root's address in an old superblock for an address.
fn root_address(superblock: &Superblock, bytes: &[u8]) -> Result<u64> {
    let Superblock { version: version @ (0 | 1), offset_size, length_size, .. } = *superblock else {
        return Ok(superblock.root_object_header_address()?);
    };
    let position = 24 + 4 * version + 4 * offset_size + length_size;
    Ok(Cursor::new(bytes).at_offset(position.into())?.read_offset(offset_size)?)
}

/// A file from its superblock on, which is where its addresses count from.
pub(super) struct Image {
    pub file: Arc<File>,
    pub bytes: Span,
    pub offset_size: u8,
    pub length_size: u8,
    pub root: u64,
    block_bytes: u64,
    blocks: Cache<u64, Arc<[u8]>>,
    /// Whether `blocks` last from one task to the next. The first task decides it.
    keeps_blocks: OnceLock<bool>,
}

impl Image {
    pub fn open(file: &Arc<File>) -> Result<Arc<Self>> {
        let Some(base) = find_signature(&*file.opened.object)? else { bail!(Damaged, "the HDF5 signature is missing") };
        let bytes = file.bytes().part(base..file.size())?;
        let start = bytes.part(0..bytes.len().min(256))?.to_vec()?;
        let superblock = Superblock::parse(&mut Cursor::new(&start))?;
        // Unlike all other addresses, this one counts the user block.
        if superblock.eof_address > file.size() {
            bail!(Damaged, "the file is cut short: it has {} bytes of {}", file.size(), superblock.eof_address);
        }
        if ![2, 4, 8].contains(&superblock.length_size) {
            bail!(Unsupported, "lengths of {} bytes are not supported", superblock.length_size);
        }
        let block_bytes = file.opened.access.granule.clamp(4 << 10, 256 << 10);
        Ok(Arc::new(Self {
            file: file.clone(),
            bytes,
            offset_size: superblock.offset_size,
            length_size: superblock.length_size,
            root: root_address(&superblock, &start)?,
            block_bytes,
            blocks: Cache::new((CACHE_BYTES / block_bytes) as usize),
            keeps_blocks: OnceLock::new(),
        }))
    }

    /// Does one task on a budget of its own. No sound file needs its metadata read many times over.
    pub fn run<T>(self: &Arc<Self>, task: impl FnOnce(&Reader<'_>) -> Result<T>) -> Result<T> {
        let budget = self.bytes.len().saturating_mul(8).saturating_add(32 << 20).min(limits::HDF5_READ_BYTES.max);
        let reader = Reader { image: self, budget, spent: AtomicU64::new(0), collections: Mutex::default() };
        // No input is known to make the parser panic, but one that does must not end the process.
        let outcome = crate::caught::catch(|| task(&reader));
        let held_bytes = self.blocks.len() as u64 * self.block_bytes;
        if !self.keeps_blocks.get_or_init(|| self.file.may_keep(held_bytes.min(self.bytes.len()))) {
            self.blocks.clear();
        }
        outcome.unwrap_or_else(|| Err(error!(Damaged, "the parser gave up on the HDF5 metadata")))
    }

    /// `None` for the address that stands for none.
    pub fn defined(&self, address: u64) -> Option<u64> {
        (!Cursor::is_undefined_offset(address, self.offset_size)).then_some(address)
    }

    fn block(&self, number: u64) -> Result<Arc<[u8]>> {
        let start = number * self.block_bytes;
        let range = start..self.bytes.len().min(start + self.block_bytes);
        self.blocks.get_or_load(number, || Ok(self.bytes.part(range)?.to_vec()?.into()))
    }
}

pub(super) struct Reader<'a> {
    pub image: &'a Arc<Image>,
    budget: u64,
    spent: AtomicU64,
    /// The objects of the global heap that were read lately, by their collection's address and their index.
    collections: Mutex<HashMap<u64, HashMap<u32, Vec<u8>>>>,
}

impl Reader<'_> {
    /// The bytes in an address, and in a length.
    pub fn sizes(&self) -> (u8, u8) {
        (self.image.offset_size, self.image.length_size)
    }

    pub fn spend(&self, bytes: u64) -> Result<()> {
        if limits::HDF5_READ_BYTES.check(self.spent.fetch_add(bytes, Relaxed) + bytes)? > self.budget {
            bail!(Damaged, "the HDF5 metadata refers to the same bytes over and over");
        }
        Ok(())
    }

    pub fn bytes(&self, address: u64, length: u64) -> Result<Vec<u8>> {
        let image = self.image;
        let end = address.saturating_add(length);
        if end > image.bytes.len() {
            bail!(Damaged, "the HDF5 metadata refers to bytes {address}..{end}, past the end of the file");
        }
        self.spend(limits::METADATA_BYTES.check(length)? + COST_OF_A_READ)?;
        if length > image.block_bytes {
            return image.bytes.part(address..end)?.to_vec();
        }
        let mut bytes = Vec::with_capacity(length as usize);
        for number in address / image.block_bytes..end.div_ceil(image.block_bytes) {
            let block = image.block(number)?;
            let start = number * image.block_bytes;
            bytes.extend_from_slice(
                &block[address.saturating_sub(start) as usize..(end - start).min(image.block_bytes) as usize],
            );
        }
        Ok(bytes)
    }

    /// `length` bytes that their checksum follows.
    pub fn checked_bytes(&self, address: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = self.bytes(address, length.saturating_add(4))?;
        let checksum = bytes.split_off(length as usize);
        if checksum != jenkins_lookup3(&bytes).to_le_bytes() {
            bail!(Damaged, "the checksum of the HDF5 metadata at byte {address} does not match");
        }
        Ok(bytes)
    }

    /// The items, of `item_bytes` each, that a cell of a variable-length type points at.
    pub fn follow(&self, cell: &[u8], item_bytes: usize) -> Result<Vec<u8>> {
        let mut cell = Cursor::new(cell);
        let count = cell.read_u32_le()?;
        let address = cell.read_offset(self.image.offset_size)?;
        let index = cell.read_u32_le()?;
        if count == 0 || address == 0 {
            return Ok(Vec::new());
        }
        let mut collections = self.collections.lock();
        let collection = match collections.entry(address) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.collection(address)?),
        };
        match collection.get(&index).and_then(|object| object.get(..(count as usize).saturating_mul(item_bytes))) {
            Some(items) => Ok(items.to_vec()),
            None => bail!(Damaged, "the heap at byte {address} has no object {index} of {count} items"),
        }
    }

    /// The parser misses that each head here is padded to 16 bytes, whatever the size of a length.
    fn collection(&self, address: u64) -> Result<HashMap<u32, Vec<u8>>> {
        const HEAD_BYTES: usize = 16;
        let length_in = |head: &[u8]| Cursor::new(&head[8..]).read_length(self.image.length_size);
        let head = self.bytes(address, HEAD_BYTES as u64)?;
        if !head.starts_with(b"GCOL\x01") {
            bail!(Damaged, "there is no heap at byte {address}");
        }
        let bytes = self.bytes(address, length_in(&head)?)?;
        let mut rest = bytes.get(HEAD_BYTES..).unwrap_or_default();
        let mut objects = HashMap::new();
        while let Some((head, after)) = rest.split_at_checked(HEAD_BYTES) {
            // The index 0 stands for the free space at the end.
            let index @ 1.. = u16::from_le_bytes([head[0], head[1]]) else { break };
            let Some(object) = after.get(..length_in(head)? as usize) else {
                bail!(Damaged, "object {index} reaches past the end of the heap at byte {address}")
            };
            objects.entry(index.into()).or_insert_with(|| object.to_vec());
            rest = after.get(object.len().next_multiple_of(8)..).unwrap_or_default();
        }
        Ok(objects)
    }
}

impl Storage for Reader<'_> {
    fn len(&self) -> u64 {
        self.image.bytes.len()
    }

    fn read_range(&self, offset: u64, length: usize) -> Result<StorageBuffer, ParseError> {
        let bytes = self.bytes(offset, length as u64);
        bytes.map(StorageBuffer::from_vec).map_err(|ours| ParseError::Io(std::io::Error::other(ours)))
    }
}
