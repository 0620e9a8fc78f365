//! Creating, changing, exporting and freeing threads.

use aicpu::{Engine, Error, NotifyIndex, Options, Soc, StreamType, ThreadId};
use script_kernel::Do;

use crate::rig::{SOCS, diagnosis, machine, script};

#[test]
fn engines_get_the_vendors_stream_types() {
    use StreamType::{Device, Online};
    let table = [
        (Engine::Cpu, Some(Online), Some(Online), true),
        (Engine::CpuTs, Some(Online), None, true),
        (Engine::Aicpu, Some(Device), Some(Device), false),
        (Engine::AicpuTs, Some(Device), None, false),
        (Engine::Aiv, None, Some(Online), false),
        (Engine::Ccu, Some(Online), Some(Online), true),
    ];
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        let threads = comm.threads();
        let made = |id: ThreadId| if threads.stream(id).is_ok() { Online } else { Device };
        for (engine, alone, paired, wraps) in table {
            assert_eq!(
                threads.alloc(engine, &[1]).ok().map(|ids| made(ids[0])),
                alone,
                "{engine:?}"
            );
            assert_eq!(engine.task_scheduler_stream_type().ok(), paired, "{engine:?}");
            assert_eq!(
                Some(made(threads.acquire(engine, 1, 1)?[0])),
                alone.or(paired),
                "{engine:?}"
            );
            assert_eq!(
                threads.wrap(engine, &comm.device().stream()?, 1).is_ok(),
                wraps,
                "{engine:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn the_limits_hold_exactly() {
    machine(Soc::A5, 1).direct().each_rank(|comm| {
        let threads = comm.threads();
        assert_error!(threads.alloc(Engine::Cpu, &[1, 65]), "65 notifies", "limit is 64");
        assert_error!(threads.alloc(Engine::Cpu, &[]), "1 to 1000");
        assert_error!(threads.alloc(Engine::Cpu, &[0; 1001]), "1 to 1000", "1001");
        let thousand = threads.alloc(Engine::Aicpu, &[0; 1000])?;
        assert_error!(threads.export(&thousand[..41], Engine::Cpu), "limit is 40");
        threads.export(&thousand[..40], Engine::Cpu)?;
        threads.free(&thousand).and(threads.free(&threads.alloc(Engine::Cpu, &[64])?))?;

        assert_error!(threads.acquire(Engine::Cpu, 1, 65536), "limit is 65535");
        assert!(matches!(
            threads.acquire(Engine::Cpu, 2, 32769),
            Err(Error::Exhausted { limit: 65536, .. })
        ));
        assert!(matches!(
            threads.acquire(Engine::Cpu, 201, 0),
            Err(Error::Exhausted { limit: 200, .. })
        ));
        threads.acquire(Engine::Cpu, 200, 100)?;
        assert_error!(threads.acquire(Engine::Aicpu, 1, 0), "acquired threads", "200");
        Ok(())
    });
}

on_both_backends! {
    fn running_out_names_the_resource_and_its_limit(backend) {
        machine(Soc::A3, 1).on(backend).each_rank(|comm| {
            assert_error!(comm.threads().alloc(Engine::Cpu, &[64; 128]), "device 0", "notifies", "8192");
            comm.threads().alloc(Engine::Cpu, &[0; 1000])?;
            assert_error!(comm.threads().alloc(Engine::Aicpu, &[0; 1000]), "device 0", "streams", "1984");
            comm.threads().alloc(Engine::Cpu, &[8; 900]).map(drop)
        });
    }

    fn t4_supplements_add_exactly_what_is_asked_and_the_kernel_sees_them(backend) {
        for soc in SOCS {
            machine(soc, 1).on(backend).each_rank(|comm| {
                let (threads, stream, extra) = (comm.threads(), comm.device().stream()?, u32::from(soc == Soc::A5));
                let ids = threads.alloc(Engine::AicpuTs, &[1, 3])?;
                assert_eq!([threads.notifies(ids[0])?, threads.notifies(ids[1])?], [1 + extra, 3 + extra]);
                let through = |index| [(Do::Record, 0, ids[0].0, index), (Do::Wait, ids[0].0, index, 0), (Do::Record, ids[0].0, 0, 0), (Do::Wait, 0, 0, 0)];
                script(comm, &[], &through(0)).launch(&stream)?;

                let before = threads.unique_id(ids[0])?;
                threads.supplement(ids[0], 4)?;
                let after = threads.unique_id(ids[0])?;
                assert_eq!((threads.notifies(ids[0])?, after.len()), (5 + extra, before.len() + 4 * 32));
                assert_eq!(before[48..80], after[48..80], "notify 0 keeps its place");
                assert!(soc != Soc::A5 || before[80..] == after[after.len() - 32..], "the hand-over notify stays the last");
                assert_error!(threads.supplement(ids[0], 60), "65 notifies");
                script(comm, &[], &through(4)).launch(&stream).and(stream.synchronize())
            });
        }
    }

    fn exported_threads_signal_each_other_across_engines(backend) {
        for soc in SOCS {
            machine(soc, 1).on(backend).each_rank(|comm| {
                let (threads, device, stream) = (comm.threads(), comm.device(), comm.device().stream()?);
                let (host, aicpu) = (threads.alloc(Engine::Cpu, &[1])?[0], threads.alloc(Engine::Aicpu, &[1])?[0]);
                assert_eq!(threads.export(&[host], Engine::AicpuTs)?, threads.export(&[host], Engine::Aicpu)?);
                assert_eq!(threads.export(&[aicpu], Engine::CpuTs)?, [aicpu]);
                assert_error!(threads.export(&[aicpu], Engine::Aiv), "AIV");

                // The value goes from the host thread to the AICPU thread and back.
                let hops = [device.upload(&[7])?, device.alloc(1)?, device.alloc(1)?, device.alloc(1)?];
                let steps = [(Do::Wait, aicpu.0, 0, 0), (Do::Copy, aicpu.0, 1, 0), (Do::Record, aicpu.0, host.0, 0), (Do::Record, aicpu.0, 0, 0), (Do::Wait, 0, 0, 0)];
                script(comm, &[&hops[1], &hops[2]], &steps).launch(&stream)?;
                let mut context = comm.launch_context();
                context.copy(host, &hops[1], &hops[0]).and(context.record(host, aicpu, NotifyIndex(0)))?;
                context.wait(host, NotifyIndex(0)).and(context.copy(host, &hops[3], &hops[2]))?;
                threads.stream(host)?.synchronize().and(stream.synchronize())?;
                assert_eq!(hops[3].to_vec()?, [7]);
                Ok(())
            });
        }
    }
}

#[test]
fn a_unique_id_has_the_vendors_layout() {
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        let fields = |engine| {
            let id = comm.threads().unique_id(comm.threads().alloc(engine, &[2])?[0])?;
            Ok::<_, Error>(Vec::from_iter(
                id.chunks(4).map(|field| u32::from_le_bytes(field.try_into().unwrap())),
            ))
        };
        let (host, aicpu) = (fields(Engine::Cpu)?, fields(Engine::Aicpu)?);
        assert_eq!(
            (&host[..2], &aicpu[..2], aicpu[3], aicpu.len()),
            (&[1, 0][..], &[2, 1][..], 2, (48 + 2 * 32) / 4)
        );
        assert_eq!(
            std::collections::HashSet::<&u32>::from_iter(host[4..8].iter().chain(&aicpu[4..8]))
                .len(),
            8,
            "stream, SQ and CQ ids"
        );
        assert_ne!(aicpu[12], aicpu[20], "the notifies' ids");
        Ok(())
    });
}

#[test]
fn only_a5_reuses_acquired_threads_and_a_stream_has_one_master() {
    for soc in SOCS {
        machine(soc, 1).direct().each_rank(|comm| {
            let (threads, stream) = (comm.threads(), comm.device().stream()?);
            let (first, second) =
                (threads.acquire(Engine::CpuTs, 2, 3)?, threads.acquire(Engine::Cpu, 3, 5)?);
            assert_eq!(first == second[..2], soc == Soc::A5);
            assert_eq!(threads.notifies(first[0])?, if soc == Soc::A5 { 5 } else { 3 });
            assert_error!(threads.free(&first), "belongs to the communicator");

            let master = threads.wrap(Engine::Cpu, &stream, 1)?;
            assert_eq!(
                [threads.wrap(Engine::Cpu, &stream, 4)?, threads.wrap(Engine::Cpu, &stream, 2)?],
                [master; 2]
            );
            assert_eq!(
                (
                    threads.notifies(master)?,
                    threads.is_master(master)?,
                    threads.is_master(first[0])?
                ),
                (4, true, false)
            );
            Ok(())
        });
    }
}

#[test]
fn t5_creating_and_freeing_are_all_or_nothing() {
    let rig = machine(Soc::A3, 1).direct();
    rig.each_rank(|comm| {
        let (threads, before) = (comm.threads(), rig.npu().usage());
        for call in [
            "aclrtCreateStreamWithConfig",
            "aclrtCreateNotify",
            "aclrtNotifyGetExportKey",
            "aclrtMalloc",
            "aclrtLaunchKernelWithConfig",
        ] {
            rig.npu().refuse_call(call, 2);
            assert_error!(threads.alloc(Engine::Aicpu, &[2; 4]), call);
            assert_eq!(rig.npu().usage(), before, "after {call}");
        }
        let ids = threads.alloc(Engine::Aicpu, &[2; 3])?;
        rig.npu().refuse_call("aclrtLaunchKernelWithConfig", 0);
        assert!(threads.supplement(ids[0], 3).is_err());
        threads.free(&ids[2..])?;
        assert!(matches!(threads.free(&ids), Err(Error::UnknownThread(id)) if id == ids[2]));
        assert_error!(threads.free(&[ids[0], ids[0]]), "twice");
        assert_eq!(threads.notifies(ids[0])?, 2);
        threads.free(&ids[..2])?;
        assert_eq!(rig.npu().usage(), before);
        Ok(())
    });
}

#[test]
fn t1_stale_and_foreign_handles_are_errors_on_host_and_device() {
    let rig = machine(Soc::A3, 1).direct();
    let other = rig.create(&Options::default());
    for case in ["stale", "foreign", "not exported", "host thread"] {
        let outcome = aicpu::run_ranks(rig.create_scripted(&Options::default()), |comm| {
            let (threads, stream) = (comm.threads(), comm.device().stream()?);
            let mut id = threads.alloc(
                if case.starts_with(['n', 'h']) { Engine::Cpu } else { Engine::Aicpu },
                &[1],
            )?[0];
            match case {
                "stale" => threads.free(&[id]).and(threads.alloc(Engine::Aicpu, &[1]).map(drop))?,
                "foreign" => id = other[0].threads().alloc(Engine::Aicpu, &[1])?[0],
                "host thread" => drop(threads.export(&[id], Engine::Aicpu)?),
                _ => {}
            }
            assert_eq!(
                matches!(threads.notifies(id), Err(Error::UnknownThread(_))),
                case == "stale" || case == "foreign"
            );
            script(comm, &[], &[(Do::Wait, id.0, 0, 0)]).launch(&stream).and(stream.synchronize())
        });
        let message = diagnosis(outcome).cause.message;
        assert!(
            message.contains(if case == "host thread" {
                "runs on the host"
            } else {
                "stale or belongs to another"
            }),
            "{case}: {message}"
        );
    }
}
