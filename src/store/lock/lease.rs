//! The lock of a bucket: an object that is made by a conditional put, and that its holder writes again and again.
//!
//! A second writer watches it. If it changes, its holder lives. If it stays the same for long enough, it has lapsed.
//! So no two machines need agree on the time.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::file::LockFile;
use super::{NAME, taken};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::store::{Expected, Store};
use crate::work::Stop;

const LAPSE_SECONDS: u16 = 20;
const RENEWAL: Duration = Duration::from_secs(3);
/// A holder that has not renewed it for this long does so before it writes anything else.
const TRUSTED: Duration = Duration::from_secs(LAPSE_SECONDS as u64 / 2);
const LOOK: Duration = Duration::from_millis(500);

/// What the object holds.
#[derive(Clone, Serialize, Deserialize)]
struct Claim {
    /// A random number.
    holder: u64,
    renewals: u64,
    lapses_after_seconds: u16,
}

impl Claim {
    /// A file that its holder keeps locked. On that machine it tells at once whether the holder lives.
    fn witness(&self) -> PathBuf {
        std::env::temp_dir().join(format!("chunkscan-lease-{:016x}", self.holder))
    }

    fn put(&self, store: &dyn Store, expected: Expected) -> Result<bool> {
        store.writable()?.put_if(NAME, serde_json::json!(self).to_string().as_bytes(), expected)
    }
}

pub(super) struct Lease {
    holding: Arc<Holding>,
    /// Dropping the sender ends the thread that renews.
    renewer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    _witness: Option<LockFile>,
}

struct Holding {
    store: Arc<dyn Store>,
    claim: Mutex<Claim>,
    /// When the last renewal that succeeded was begun. `None` once another writer has the lease.
    renewed: Mutex<Option<Instant>>,
}

impl Lease {
    pub fn take(store: &Arc<dyn Store>, stop: &Stop) -> Result<Self> {
        let claim = Claim { holder: RandomState::new().hash_one(0), renewals: 0, lapses_after_seconds: LAPSE_SECONDS };
        let witness = LockFile::take(&claim.witness()).ok();
        let expected = await_lapse(&**store, stop)?;
        let begun = Instant::now();
        let with_advice = |error: Error| match error.is_denied() || error.ends_job() {
            true => error,
            false => {
                error.during("a conditional write failed (AWS_CONDITIONAL_PUT=disabled suits a service without them)")
            }
        };
        if !claim.put(&**store, expected).map_err(with_advice)? {
            return Err(taken());
        }
        let holding = Arc::new(Holding { store: store.clone(), claim: claim.into(), renewed: Some(begun).into() });
        let (is_wanted, wanted) = mpsc::channel();
        let renewing = holding.clone();
        let thread = std::thread::spawn(move || {
            while wanted.recv_timeout(RENEWAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                // A failure shows again before the next write.
                _ = renewing.renew();
            }
        });
        Ok(Self { holding, renewer: Some((is_wanted, thread)), _witness: witness })
    }

    pub fn require_held(&self) -> Result<()> {
        if self.holding.is_trusted() { Ok(()) } else { self.holding.renew() }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((is_wanted, thread)) = self.renewer.take() {
            drop(is_wanted);
            _ = thread.join();
        }
        if !self.holding.is_trusted() {
            return;
        }
        let store = &*self.holding.store;
        // A login that may not delete lets it lapse at once. After any other failure it does so by itself.
        if store.writable().and_then(|store| store.discard(NAME)).is_err_and(|error| error.is_denied()) {
            _ = Claim { lapses_after_seconds: 0, ..*self.holding.claim.lock() }.put(store, Expected::Anything);
        }
    }
}

impl Holding {
    fn is_trusted(&self) -> bool {
        self.renewed.lock().is_some_and(|renewed| renewed.elapsed() < TRUSTED)
    }

    fn renew(&self) -> Result<()> {
        let mut claim = self.claim.lock();
        let begun = Instant::now();
        let is_renewed = match self.store.document(NAME)? {
            Some((bytes, stamp)) if parse(&bytes).is_some_and(|found| found.holder == claim.holder) => {
                claim.renewals += 1;
                claim.put(&*self.store, Expected::Still(stamp))?
            }
            _ => false,
        };
        *self.renewed.lock() = is_renewed.then_some(begun);
        if !is_renewed {
            bail!(Refused, "this run's lease on the hierarchy has lapsed, and another run has taken it");
        }
        Ok(())
    }
}

fn parse(bytes: &[u8]) -> Option<Claim> {
    serde_json::from_slice(bytes).ok()
}

/// What the key holds once no writer that lives has it. Fails as soon as one is seen to.
fn await_lapse(store: &dyn Store, stop: &Stop) -> Result<Expected> {
    let Some((first, stamp)) = store.document(NAME)? else { return Ok(Expected::Nothing) };
    let claim = parse(&first);
    if let Some(witness) = claim.as_ref().map(Claim::witness).filter(|witness| witness.exists()) {
        match LockFile::take(&witness) {
            Ok(_) => return Ok(Expected::Still(stamp)),
            Err(error) if error.kind() == ErrorKind::Refused => return Err(taken()),
            Err(_) => {}
        }
    }
    let lapse = Duration::from_secs(claim.map_or(LAPSE_SECONDS, |claim| claim.lapses_after_seconds).into());
    let since = Instant::now();
    while since.elapsed() < lapse {
        stop.check()?;
        std::thread::sleep(LOOK);
        match store.document(NAME)? {
            None => return Ok(Expected::Nothing),
            Some((now, _)) if now != first => return Err(taken()),
            Some(_) => {}
        }
    }
    Ok(Expected::Still(stamp))
}
