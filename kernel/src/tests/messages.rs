use std::format;
use std::string::String;
use std::vec::Vec;

use aicpu_shared::sqe::Task;

use super::rig::{OWN_STAGING, PEER_STAGING, Setup, copy_lengths, memory};
use crate::ops::{self, Route};
use crate::raw::mock::NOTIFY_REGISTERS;
use crate::{DataType, Fault, Launch, LinkType, Result};

const DATA: u64 = 0x30_0000_0000;
const PEER_DATA: u64 = 0x40_0000_0000;
const MIB: u64 = 1 << 20;

fn transfer(
    sending: bool,
    len: u64,
    data_type: DataType,
    route: Route<'static>,
) -> impl Fn(&Launch) -> Result {
    move |launch| if sending { ops::send } else { ops::recv }(launch, launch.main(), 1, memory(DATA, len), data_type, route)
}

fn direct(len: u64) -> Route<'static> {
    Route::Offload(Some(super::rig::peer_memory(PEER_DATA, len)))
}

fn describe(tasks: &[Task]) -> String {
    let signal = |id: u64| ["ACK", "DATA", "ACK2", "DATA2"][id as usize % 10];
    let place = |address: u64| {
        let areas =
            [(PEER_DATA, "peer"), (DATA, "data"), (PEER_STAGING, "peer-ccl"), (OWN_STAGING, "ccl")];
        areas
            .iter()
            .find(|(base, _)| address >= *base)
            .map(|(base, name)| format!("{name}+{}", address - base))
            .unwrap()
    };
    let words = tasks.iter().map(|task| match *task {
        Task::NotifyWait { notify_id, .. } => format!("wait {}", signal(notify_id.into())),
        Task::NotifyRecordRemote { addr } => {
            format!("record {}", signal((addr - NOTIFY_REGISTERS) / 4))
        }
        Task::Sdma { src, dst, .. } => format!("{} to {}", place(src), place(dst)),
        other => panic!("{other:?}"),
    });
    Vec::from_iter(words).join("; ")
}

#[test]
fn the_four_protocols_issue_the_vendors_steps() {
    use LinkType::{Hccs, Pcie};
    let cases = [
        (
            Hccs,
            true,
            Route::OpBase,
            "wait ACK; data+0 to peer-ccl+0; record DATA; wait ACK; data+8 to peer-ccl+0; record DATA",
        ),
        (
            Hccs,
            false,
            Route::OpBase,
            "record ACK; wait DATA; ccl+0 to data+0; record ACK; wait DATA; ccl+0 to data+8",
        ),
        (
            Pcie,
            true,
            Route::OpBase,
            "data+0 to ccl+0; record ACK; wait DATA; data+8 to ccl+0; record ACK; wait DATA",
        ),
        (
            Pcie,
            false,
            Route::OpBase,
            "wait ACK; peer-ccl+0 to data+0; record DATA; wait ACK; peer-ccl+0 to data+8; record DATA",
        ),
        (Hccs, true, direct(12), "wait ACK; data+0 to peer+0; record DATA"),
        (Hccs, false, Route::Offload(None), "record ACK; wait DATA"),
        (Pcie, true, Route::Offload(None), "record ACK; wait DATA"),
        (Pcie, false, direct(12), "wait ACK; peer+0 to data+0; record DATA"),
    ];
    for (link, sending, route, expected) in cases {
        let rig = Setup { link, staging: [8; 2], ..Setup::default() }.build();
        assert_eq!(describe(&rig.tasks_of(transfer(sending, 12, DataType::U8, route))), expected);
    }
}

#[test]
fn the_pipelined_variant_has_two_slices_in_flight() {
    let rig = Setup { link: LinkType::Pcie, staging: [8; 2], ..Setup::default() }.build();
    assert_eq!(
        describe(&rig.tasks_of(transfer(true, 12, DataType::U8, Route::Pipelined))),
        "data+0 to ccl+0; record ACK; data+4 to ccl+4; record ACK2; wait DATA; data+8 to ccl+0; record ACK; wait DATA2; wait DATA"
    );
}

#[test]
fn a_message_of_one_slice_is_one_handshake_on_either_staged_route() {
    use LinkType::{Hccs, Pcie};
    let cases = [
        (Hccs, true, "wait ACK; data+0 to peer-ccl+0; record DATA"),
        (Hccs, false, "record ACK; wait DATA; ccl+0 to data+0"),
        (Pcie, true, "data+0 to ccl+0; record ACK; wait DATA"),
        (Pcie, false, "wait ACK; peer-ccl+0 to data+0; record DATA"),
    ];
    for (link, sending, expected) in cases {
        for (route, len) in [(Route::OpBase, 1), (Route::OpBase, 8), (Route::Pipelined, 4)] {
            let rig = Setup { link, staging: [8; 2], ..Setup::default() }.build();
            let tasks = rig.tasks_of(transfer(sending, len, DataType::U8, route));
            assert_eq!(describe(&tasks), expected);
        }
    }
}

#[test]
fn slices_are_whole_elements_of_at_most_256_mib() {
    let rig = Setup::default().build();
    let staged = rig.tasks_of(transfer(true, 600 * MIB, DataType::F32, Route::OpBase));
    let offloaded = rig.tasks_of(transfer(true, 600 * MIB, DataType::F32, direct(600 * MIB)));
    assert_eq!((copy_lengths(&staged), staged.len()), ([256 * MIB, 256 * MIB, 88 * MIB].into(), 9));
    assert_eq!((copy_lengths(&offloaded), offloaded.len()), (copy_lengths(&staged), 5));
    assert_eq!(
        copy_lengths(&rig.tasks_of(transfer(true, 5 << 30, DataType::U8, Route::OpBase))),
        [256 * MIB; 20]
    );

    let rig = Setup { staging: [18; 2], ..Setup::default() }.build();
    assert_eq!(
        copy_lengths(&rig.tasks_of(transfer(false, 40, DataType::F32, Route::OpBase))),
        [16, 16, 8]
    );
}

#[test]
fn s2_a_staging_buffer_below_one_element_is_refused() {
    let rig = Setup { staging: [3; 2], ..Setup::default() }.build();
    assert_eq!(
        rig.run(transfer(true, 40, DataType::F32, Route::OpBase)),
        Some(Fault::StagingTooSmall { bytes: 3, needed: 4 })
    );
    assert_eq!(rig.entries(0), []);
}

#[test]
fn s3_both_ends_slice_by_the_smaller_buffer() {
    for (staging, link, sending) in [
        ([8, 64], LinkType::Pcie, true),
        ([64, 8], LinkType::Pcie, true),
        ([8, 64], LinkType::Hccs, true),
        ([64, 8], LinkType::Hccs, false),
    ] {
        let rig = Setup { staging, link, ..Setup::default() }.build();
        assert_eq!(
            copy_lengths(&rig.tasks_of(transfer(sending, 20, DataType::U8, Route::OpBase))),
            [8, 8, 4]
        );
    }
}

#[test]
fn s5_a_peer_without_a_channel_is_not_found() {
    let fault = Setup::default().build().run(|launch| {
        ops::send(launch, launch.helper(1)?, 7, memory(DATA, 4), DataType::U8, Route::OpBase)
    });
    assert_eq!(fault, Some(Fault::NoSuchChannel { peer: 7, lane: 0 }));
}

#[test]
fn s6_offload_checks_the_peers_size() {
    let fault = Setup::default().build().run(transfer(true, 12, DataType::U8, direct(8)));
    assert_eq!(fault, Some(Fault::LengthMismatch { destination: 8, source: 12 }));
}

#[test]
fn s7_a_count_of_zero_needs_no_handshake() {
    for (sending, route) in [true, false].into_iter().flat_map(|sending| {
        [Route::OpBase, Route::Pipelined, direct(0)].map(|route| (sending, route))
    }) {
        assert_eq!(
            Setup::default().build().tasks_of(transfer(sending, 0, DataType::U8, route)),
            []
        );
    }
}
