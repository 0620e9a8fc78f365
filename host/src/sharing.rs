//! Passing memory and notifies from one rank to another, in this process or not.

use std::collections::BTreeSet;
use std::sync::Arc;

use aicpu_shared::launch::Range;
use serde::{Deserialize, Serialize};

use crate::buffer::{Origin, Region};
use crate::notify::Notify;
use crate::runtime::{Importer, MemoryKey, Side};
use crate::world::World;
use crate::{Error, Result, Soc};
use aicpu_runtime::require;

#[derive(Debug)]
pub struct Export {
    pub memory: MemoryKey,
    allowed: BTreeSet<Importer>,
}

/// A region, as its owner describes it to others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemoryOffer {
    /// Unless it has come through a socket.
    #[serde(skip)]
    region: Option<Region>,
    /// In the owner's process.
    address: u64,
    len: u64,
    /// The address and size of the allocation that it lies in.
    allocation: (u64, u64),
    key: Option<MemoryKey>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NotifyOffer {
    #[serde(skip)]
    notify: Option<Arc<Notify>>,
    key: Option<String>,
}

impl MemoryOffer {
    /// Both are offers of one rank.
    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |offer: &Self| offer.address.saturating_add(offer.len);
        self.address.max(other.address) < end(self).min(end(other))
    }
}

impl World {
    /// Who `taker` is to the driver, unless it is in the process and on the server of `owner`.
    fn importer(&self, owner: u32, taker: u32) -> Option<Importer> {
        let (owner, taker) = (self.member(owner), self.member(taker));
        let pod_device = taker.pod.filter(|_| taker.machine != owner.machine).map(|pod| pod.device);
        (!taker.shares_process(owner)).then_some(Importer { process: taker.process, pod_device })
    }

    /// Lets `takers` reach a region of `owner`'s.
    pub fn offer_memory(
        &self,
        owner: u32,
        region: &Region,
        takers: impl IntoIterator<Item = u32>,
    ) -> Result<MemoryOffer> {
        let (device, allocation) = (region.device(), &region.allocation);
        let mut export = allocation.export.lock();
        for importer in takers.into_iter().filter_map(|taker| self.importer(owner, taker)) {
            let export = match &mut *export {
                Some(export) => export,
                none => none.insert(Export {
                    memory: device.call(|runtime, id| {
                        runtime.export_memory(id, allocation.address, allocation.bytes)
                    })?,
                    allowed: BTreeSet::new(),
                }),
            };
            if !export.allowed.contains(&importer) {
                device
                    .call(|runtime, id| runtime.allow_memory(id, &export.memory.key, importer))?;
                export.allowed.insert(importer);
            }
        }
        Ok(MemoryOffer {
            region: Some(region.clone()),
            address: region.address,
            len: region.len,
            allocation: (allocation.address, allocation.bytes),
            key: export.as_ref().map(|export| export.memory.clone()),
        })
    }

    /// What `owner` has offered, at an address that the tasks of `taker` can use.
    pub fn take_memory(&self, taker: u32, owner: u32, offer: &MemoryOffer) -> Result<Region> {
        let (device, (start, bytes)) = (&self.endpoint(taker).device, offer.allocation);
        let inside =
            offer.address.checked_sub(start).and_then(|offset| offset.checked_add(offer.len));
        require!(
            start.checked_add(bytes).is_some() && inside.is_some_and(|end| end <= bytes),
            "rank {owner} offers memory that is not inside its allocation"
        );
        if self.importer(owner, taker).is_none() {
            if device.soc() == Soc::A5 && taker != owner {
                let owners = self.member(owner).device;
                device.call(|runtime, id| runtime.map_for_peer(owners, start, bytes, id))?;
            }
            let range = Range { address: offer.address, len: offer.len };
            let borrowed = || Region::new(device, range, Origin::Borrowed);
            return Ok(offer.region.clone().unwrap_or_else(borrowed));
        }
        let MemoryKey { key, offset } = offer.key.as_ref().ok_or_else(|| not_exported(owner))?;
        let page = device.call(|runtime, id| runtime.import_memory(id, key))?;
        let whole = Range { address: page.wrapping_add(*offset), len: bytes };
        let imported =
            Region::new(device, whole, Origin::Imported(key.clone(), offer.region.clone()));
        require!(
            page.checked_add(*offset).and_then(|address| address.checked_add(bytes)).is_some(),
            "rank {owner} offers memory that is not inside its export"
        );
        Ok(imported.chunk(offer.address - start, offer.len))
    }

    /// Lets `taker` record a notify of `owner`'s.
    pub fn offer_notify(&self, owner: u32, notify: Arc<Notify>, taker: u32) -> Result<NotifyOffer> {
        if let Some(importer) = self.importer(owner, taker) {
            let device = &self.endpoint(owner).device;
            device.call(|runtime, id| runtime.allow_notify(id, notify.handle, importer))?;
        }
        Ok(NotifyOffer { key: notify.key.clone(), notify: Some(notify) })
    }

    /// What `taker` records it through: an import if it was exported, else the notify itself.
    pub fn take_notify(
        &self,
        taker: u32,
        owner: u32,
        NotifyOffer { notify, key }: NotifyOffer,
        side: Side,
    ) -> Result<Arc<Notify>> {
        match key {
            Some(key) => Notify::import(&self.endpoint(taker).device, &key, side, notify),
            None => notify.ok_or_else(|| not_exported(owner)),
        }
    }
}

fn not_exported(owner: u32) -> Error {
    Error::Invalid(format!("rank {owner} offers something that it has not exported"))
}
