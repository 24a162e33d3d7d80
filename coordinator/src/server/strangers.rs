//! Caps the connections that have shown no credentials, so that they cannot use up the files of those that have.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

const MOST: u64 = 1024;
/// A connection has at least this long.
const GRACE: Duration = Duration::from_millis(500);
/// The same while others keep authenticating, as when a whole fleet shakes hands and each is slow.
const BUSY_GRACE: Duration = Duration::from_secs(3);
const RECHECK: Duration = Duration::from_millis(20);

/// In the order of their arrival.
type Crowd = BTreeMap<u64, (Instant, CancellationToken)>;

pub(super) struct Strangers {
    places: Arc<Semaphore>,
    present: Mutex<HashMap<IpAddr, Crowd>>,
    last_authentication: Mutex<Instant>,
}

/// A connection's place, until it shows credentials or ends.
pub(super) struct Stranger {
    all: Arc<Strangers>,
    address: IpAddr,
    number: u64,
    /// Fires when it must make room.
    pub evicted: CancellationToken,
    _place: OwnedSemaphorePermit,
}

impl Strangers {
    pub fn new() -> Arc<Self> {
        let most =
            getrlimit(Resource::Nofile).current.map_or(MOST, |files| (files / 4).clamp(1, MOST));
        Arc::new(Self {
            places: Semaphore::new(most as usize).into(),
            present: Mutex::default(),
            last_authentication: Instant::now().into(),
        })
    }

    /// Where there is no room, the oldest connection of the address that has the most gives way.
    pub async fn admit(
        self: &Arc<Self>,
        address: IpAddr,
        number: u64,
    ) -> std::io::Result<Stranger> {
        let _place = loop {
            if self.places.available_permits() == 0 {
                self.make_room();
            }
            if let Ok(place) = timeout(RECHECK, self.places.clone().acquire_owned()).await {
                break place.map_err(std::io::Error::other)?;
            }
        };
        let evicted = CancellationToken::new();
        let entry = (Instant::now(), evicted.clone());
        self.present.lock().entry(address).or_default().insert(number, entry);
        Ok(Stranger { all: self.clone(), address, number, evicted, _place })
    }

    fn make_room(&self) {
        let grace =
            if self.last_authentication.lock().elapsed() < GRACE { BUSY_GRACE } else { GRACE };
        let (present, now) = (self.present.lock(), Instant::now());
        let crowds =
            present.values().filter_map(|crowd| Some((crowd.len(), crowd.values().next()?)));
        if let Some((_, (since, evicted))) =
            crowds.max_by_key(|(size, (since, _))| (*size, now - *since))
            && now - *since >= grace
        {
            evicted.cancel();
        }
    }
}

impl Stranger {
    pub fn has_authenticated(self) {
        *self.all.last_authentication.lock() = Instant::now();
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        let mut present = self.all.present.lock();
        let crowd = present.entry(self.address).or_default();
        crowd.remove(&self.number);
        if crowd.is_empty() {
            present.remove(&self.address);
        }
    }
}
