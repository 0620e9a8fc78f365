//! Finds out which of a device's ports reach which of a peer's, by asking HCCP for a transport path
//! between every pair.

use zerocopy::FromZeros;

use super::abi::{self, Handle, PathAttributes, PathInfo, PathQuery, Ra};
use super::service::{Service, check, hccp, repeat_while};
use crate::calls::Result;
use crate::cann::invoke::{output, unsupported};
use crate::ub::{PortAddress, UbPath};

/// Waits for a request that writes to `outputs`. They are leaked if it never ends.
fn finish<T>(ra: &Ra, call: &'static str, request: Handle, outputs: Box<T>) -> Result<T> {
    let mut code = 0;
    match repeat_while(abi::STILL_PENDING, || hccp!(ra, RaGetAsyncReqResult(request, &mut code))) {
        Ok(()) => check(call, code).map(|()| *outputs),
        Err(error) => {
            Box::leak(outputs);
            Err(error)
        }
    }
}

impl Service {
    /// If there is no path, and a port could not even be asked, that is the error.
    pub fn paths(&mut self, peer_ports: &[PortAddress]) -> Result<Vec<UbPath>> {
        let (mut paths, mut refusal) = (Vec::new(), None);
        for (port, own) in (0..).zip(self.describe().ports) {
            match self.paths_from((port, own), peer_ports) {
                Ok(found) => paths.extend(found),
                Err(error) => refusal = Some(error),
            }
        }
        refusal.filter(|_| paths.is_empty()).map_or(Ok(paths), Err)
    }

    fn paths_from(
        &mut self,
        (port, own): (u32, PortAddress),
        peer_ports: &[PortAddress],
    ) -> Result<Vec<UbPath>> {
        let (context, ra) = (*self.context(port)?, &self.ra);
        let ask = |&peer: &PortAddress| {
            let (flags, mode) = (abi::COMPACT_TRANSPORT, abi::RELIABLE_MESSAGE);
            let mut io =
                Box::new((PathQuery { flags, mode, own, peer }, PathInfo::new_zeroed(), 1));
            let (query, info, count) = &mut *io;
            output(|request| {
                hccp!(ra, RaGetTpInfoListAsync(context.handle, query, info, count, request))
            })
            .map(|request| (request, io))
        };
        // All are under way at once. One fails, or finds nothing, if the ports are not joined.
        let requests = Vec::from_iter(peer_ports.iter().map(ask));
        let answer = |(peer_port, asked): (u32, Result<_>)| {
            let (request, io) = asked.ok()?;
            let (_, PathInfo { handle, .. }, count): (PathQuery, _, u32) =
                finish(ra, "RaGetTpInfoListAsync", request, io).ok()?;
            (count > 0).then_some(UbPath { port, peer_port, handle })
        };
        let paths = Vec::from_iter((0..).zip(requests).filter_map(answer));
        if let (None, Some(path)) = (context.priority, paths.first()) {
            self.context(port)?.priority = Some(self.service_level(context.handle, path.handle)?);
        }
        Ok(paths)
    }

    /// The lowest service level that a path allows.
    fn service_level(&self, context: Handle, path: u64) -> Result<u8> {
        const CALL: &str = "RaGetTpAttrAsync";
        const WANTED: u32 = 1 << 10 | 1 << 17;
        let mut io = Box::new((WANTED, PathAttributes::new_zeroed()));
        let (wanted, attributes) = &mut *io;
        let request = output(|request| {
            hccp!(self.ra, RaGetTpAttrAsync(context, path, wanted, attributes, request))
        })?;
        match u16::from_le_bytes(finish(&self.ra, CALL, request, io)?.1.service_levels) {
            0 => Err(unsupported(CALL, "a UB path allows no service level".into())),
            levels => Ok(levels.trailing_zeros() as u8),
        }
    }
}
