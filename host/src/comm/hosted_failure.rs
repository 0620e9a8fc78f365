//! Finds and describes a failure on the hosted transport.
//!
//! The queues are HCCL's and no peer can be asked, so the evidence is the kernel's status, the
//! rank's own list of operations, and the error that HCCL or the runtime reports.

use aicpu_shared::control::Poll;
use aicpu_shared::status::Status;

use super::Rank;
use super::world::Inspect;
use crate::runtime::code;
use crate::{CauseKind, Diagnosis, Error, Fault};

const KNOWS_LESS: &str = "On the hosted transport aicpu cannot see HCCL's queues or the other \
                          ranks, so HCCL's log may say more";

impl Rank {
    /// The fault in the kernel's `status`, or else a failure that HCCL has noticed.
    pub(super) fn find_hosted_failure(&self, status: &Status) -> Option<Diagnosis> {
        let hccl = &self.world.hosting.as_ref()?.hccl;
        let reported = hccl.call(|comm| Ok(comm.async_error())).unwrap_or(0);
        let fault = status.failure.fault.fault().filter(|fault| *fault != Fault::Aborted {});
        // A primitive fails in any kernel that runs once HCCL's communicator has failed.
        if reported != 0 && matches!(fault, None | Some(Fault::Primitive { .. })) {
            let what =
                format!("HCCL reports that its communicator has failed with code {reported}");
            return Some(self.hosted_diagnosis(CauseKind::Runtime, Some(status), &what));
        }
        let kind = match fault? {
            Fault::TurnTimeout { .. } | Fault::NoCommit { .. } => CauseKind::NoCommit,
            Fault::JoinTimeout { .. } => CauseKind::Timeout,
            _ => return Some(Diagnosis::new(self.snapshot().ok()?.fault?, Vec::new())),
        };
        Some(self.hosted_diagnosis(kind, Some(status), &fault?.to_string()))
    }

    /// Says that `error` has cost this rank its queued work, or finds the cause behind it.
    pub(super) fn explain_hosted_loss(&self, error: &Error) -> Diagnosis {
        let status = self.context.control(&Poll {}).ok();
        let kind = match error {
            Error::Runtime { error, .. } if error.code == code::WAIT_TIMED_OUT => {
                CauseKind::Timeout
            }
            Error::Runtime { .. } => CauseKind::Runtime,
            _ => CauseKind::Crash,
        };
        let found = status.as_ref().and_then(|status| self.find_hosted_failure(status));
        found.unwrap_or_else(|| self.hosted_diagnosis(kind, status.as_ref(), &error.to_string()))
    }

    fn hosted_diagnosis(&self, kind: CauseKind, status: Option<&Status>, what: &str) -> Diagnosis {
        let (own, sequence) = (self.number(), status.map_or(0, |status| status.started));
        let place = match self.history.lock().get(sequence) {
            Some(last) => format!(" in or after operation {sequence} ({})", last.describe()),
            None => String::new(),
        };
        Diagnosis::plain(kind, [own], format!("rank {own} failed{place}: {what}. {KNOWS_LESS}"))
    }
}
