//! The questions that only a real device can answer, and what a run's probes say about each.

use serde::Serialize;

use super::order::ProbeName::{self, *};
use super::order::{ProbeResult, Status};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    Settled,
    Partly,
    Open,
}

#[derive(Serialize)]
pub struct Answer {
    pub number: usize,
    pub question: &'static str,
    pub status: Progress,
    pub showed: Vec<String>,
    /// What is still unanswered, and why.
    pub open: Vec<String>,
}

struct Question {
    text: &'static str,
    /// The relevant probes, each with what it shows if it passes. The answer also quotes the first
    /// one's observations.
    evidence: &'static [(ProbeName, &'static str)],
    /// The part of the question that no probe tests.
    untested: Option<&'static str>,
    /// The chip that the probes must run on to count.
    only_on: Option<&'static str>,
}

const fn question(text: &'static str, evidence: &'static [(ProbeName, &'static str)]) -> Question {
    Question { text, evidence, untested: None, only_on: None }
}

impl Question {
    const fn untested(self, untested: &'static str) -> Self {
        Self { untested: Some(untested), ..self }
    }
}

/// Saved reports are compared by number, so new ones go at the end.
const QUESTIONS: [Question; 21] = [
    question(
        "Does the device accept our unsigned archive and manifest?",
        &[(Launch, "the kernel ran in mode 0, which takes it from an installed archive")],
    )
    .untested("the probes cannot see whether that archive was signed: please tell us"),
    question(
        "Does a Rust no_std library load there?",
        &[
            (Launch, "it loaded, and set-up fitted the worker's stack"),
            (Collective, "a collective fitted that stack too"),
        ],
    ),
    question("Can load modes 1 and 2 drive queues?", &[(FileMode, "mode 1 can, on one device"), (MemoryMode, "mode 2 can, on one device")]).untested("no probe reaches a peer in these modes: try `AICPU_LOAD_MODE=1 aicpu run send --backend cann`"),
    question(
        "Do an A5's queues reach a peer over UB, and does a 950DT export notifies?",
        &[(UbCopy, "they read and wrote a peer's memory"), (UbNotify, "they recorded its notifies")],
    )
    .untested("one link in one server was sampled, and no notify was exported by key"),
    Question {
        only_on: Some("A5"),
        ..question(
            "Can an A5 record a peer's notify through that peer's own handle?",
            &[(RemoteNotify, "yes: such records paced messages in both directions")],
        )
    },
    question(
        "Which stores and which barrier does the ring's memory need?",
        &[(Sqe, "aligned stores and our barrier were enough for these entries")],
    )
    .untested("weaker barriers and unaligned or cache-zeroing stores are not tried, as they may fault"),
    question(
        "Is a copy visible before the record that follows it, and are the caches coherent?",
        &[
            (RemoteNotify, "no message had a stale byte"),
            (Coherence, "no stale word between host, AICPU and copy engine"),
        ],
    )
    .untested("one link was sampled, a rare reordering could be missed, and cache maintenance was always on"),
    question(
        "What does a queue do after a failed or expired entry, and does recreating it recover?",
        &[(Timeout, "an expired wait was reported to the kernel, and new queues worked")],
    )
    .untested("no malformed entry or bad address is tried, as that may need a device reset"),
    question("Which watchdog applies, and what survives it?", &[])
        .untested("we lift the older scheduler's limit, but no probe tests that: if it still applied, it would kill the device's scheduler process"),
    question("How many kernels may spin on full queues before ranks deadlock?", &[])
        .untested("not tried: it would take every AICPU core from the device's other users"),
    question(
        "Does the device's driver match the published host build?",
        &[
            (Sqe, "the queue query and the doorbell behaved as we assume"),
            (Timeout, "so did the completion report"),
            (RemoteNotify, "so did the address of a peer's notify"),
        ],
    )
    .untested("only the calls that our kernel makes were seen, and only from outside"),
    question(
        "Do the rt* and hal* calls differ between versions?",
        &[
            (Runtime, "this CANN exports every rt* call that we use"),
            (Sqe, "those for one device's queue work, as do the hal* calls"),
            (PeerCopy, "those for peer access work"),
        ],
    )
    .untested("one run sees one version of CANN and of the driver"),
    question("Do ids and peer access work in containers and on virtual devices?", &[])
        .untested("the probes cannot tell whether they ran in either: please tell us"),
    question("How many streams, notifies and keys are left beside a framework?", &[])
        .untested("not tried: using them up would break the device's other users"),
    question(
        "How does the copy engine treat overflow, NaNs, signed zeros and rounding?",
        &[(Arithmetic, "as follows, in reduces within one device")],
    ),
    question(
        "Does our kernel run on the threads and channels of a communicator that HCCL made?",
        &[
            (HostedThreads, "it found HCCL's primitives, and they ran its tasks in order"),
            (HostedMessages, "HCCL gave it channels of the engine AICPU, and they carried messages"),
            (HostedCollective, "it waited for one of HCCL's threads, and reduced the data"),
        ],
    )
    .untested("one link in one server was sampled, with none of HCCL's own operators beside ours"),
    question(
        "Do HCCP's private calls have the layouts that we assume, and can we share HCCP with HCCL?",
        &[
            (UbPorts, "it started, and its ports, paths and limits could be read"),
            (UbCopy, "it registered memory, and imported a peer's jetty"),
            (UbBesideHccl, "we used the HCCP that HCCL had started, and HCCL still worked"),
        ],
    )
    .untested("one run sees one version of CANN, and memory is always imported, although no WQE may need that"),
    question(
        "Does a UB doorbell hold its queue until its WQEs have completed, and does a notify follow its data?",
        &[(UbNotify, "no message had a stale byte"), (UbList, "one doorbell ran a list")],
    )
    .untested("writes that carry a notify, and doorbells with no completion or two are not tried"),
    question(
        "Which barrier does a jetty's ring need, which bits of a WQE are ignored, and what does an overrun do?",
        &[
            (UbWrap, "our barrier and our owner bits were enough for a ring that wrapped around"),
            (UbCopy, "the local token of one segment served for other memory too"),
        ],
    )
    .untested("weaker barriers, other bits and overruns are not tried, as they may need a device reset"),
    question(
        "How many bytes can one WQE move, and how does a reduction over UB round and overflow?",
        &[(UbPorts, "HCCP stated its limit"), (UbList, "exact sums of floats were right")],
    )
    .untested("no WQE of the largest size is tried, nor odd alignments, rounding, overflow or atomicity"),
    question("Which status does each UB fault give, and can a suspended jetty be revived?", &[])
        .untested("not tried: a bad token or address may need a device reset"),
];

/// Answers each question from the results of all probes. Only a run on `hardware` settles anything.
pub fn answer(probes: &[ProbeResult], hardware: bool) -> Vec<Answer> {
    let family = probes[Load as usize].get("family");
    let answer = |(number, question): (usize, &Question)| {
        let (mut showed, mut open, mut proven) = (Vec::new(), Vec::new(), false);
        let other_chip = question.only_on.filter(|needed| family != needed);
        open.extend(other_chip.map(|needed| format!("it needs an {needed}, and none was seen")));
        for &(probe, meaning) in question.evidence.iter().filter(|_| other_chip.is_none()) {
            let result = &probes[probe as usize];
            let why = result.reason.iter().flat_map(|why| why.lines()).next().unwrap_or_default();
            match result.status {
                Status::Passed if !hardware => showed.push(format!("{probe} passed")),
                Status::Passed => showed.push(format!("{probe}: {meaning}")),
                // A failure may have any cause, so it does not answer the question.
                Status::Failed => open.push(format!("{probe} failed: {why}")),
                Status::Skipped => open.push(format!("{probe} was skipped: {why}")),
            }
            proven |= result.passed();
            if probe == question.evidence[0].0 && probe != Runtime {
                showed.extend(result.observations().map(|line| format!("{probe}: {line}")));
            }
        }
        open.extend(question.untested.map(String::from));
        if proven && !hardware {
            open.insert(0, "that was the virtual NPU, not a device".into());
        }
        let status = match (proven && hardware, open.is_empty()) {
            (true, true) => Progress::Settled,
            (true, false) => Progress::Partly,
            (false, _) => Progress::Open,
        };
        Answer { number, question: question.text, status, showed, open }
    };
    (1..).zip(&QUESTIONS).map(answer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::order::run_in_order;

    /// Makes up a run on hardware. Returns the numbers of the settled questions, and those of the
    /// partly settled ones.
    fn progress(family: &str, failing: Option<ProbeName>) -> [Vec<usize>; 2] {
        let probes = run_in_order(|probe| {
            let status = if Some(probe) == failing { Status::Failed } else { Status::Passed };
            let mut result = ProbeResult::new(probe, status, None);
            result.observed.insert("family".into(), family.into());
            result
        });
        let answers = answer(&probes, true);
        [Progress::Settled, Progress::Partly].map(|status| {
            answers.iter().filter(|one| one.status == status).map(|one| one.number).collect()
        })
    }

    #[test]
    fn hardware_settles_only_what_a_passed_probe_saw() {
        let partly = vec![1, 3, 4, 6, 7, 8, 11, 12, 16, 17, 18, 19, 20];
        assert_eq!(progress("A5", None), [vec![2, 5, 15], partly.clone()]);
        assert_eq!(progress("A3", None), [vec![2, 15], partly]);
        let without_ub = vec![1, 3, 6, 7, 8, 11, 12, 16];
        assert_eq!(progress("A5", Some(UbPorts)), [vec![2, 5, 15], without_ub]);
        let only_ub = vec![1, 2, 3, 4, 6, 7, 8, 11, 12, 16, 17, 18, 19, 20];
        assert_eq!(progress("A5", Some(PeerCopy)), [vec![15], only_ub]);
        assert_eq!(progress("A5", Some(Launch)), [vec![], vec![3, 12, 16, 17, 20]]);
        assert_eq!(progress("A5", Some(Runtime)), [[0_usize; 0]; 2]);
    }
}
