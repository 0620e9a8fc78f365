//! Fuzzes the requests that `aicpu launch` serves, from processes that misbehave and then vanish.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use aicpu_runtime::Soc;
use aicpu_runtime::wire::{self, Address, Socket};
use fastrand::Rng;
use serde_json::{Value, json};

use super::cases::fuzz;
use super::json::{damage_bytes, damage_value};
use crate::{Config, Usage, VirtualNpu};

/// A call that has not returned by then is left blocked.
const REPLY_TIMEOUT: Duration = Duration::from_millis(200);

/// Templates of the plain calls, each with what it creates. A word in capitals stands for something
/// that was created earlier.
const CALLS: &[(&str, &str)] = &[
    (r#""allocate": [DEVICE, 64]"#, "MEMORY"),
    (r#""create_stream": [DEVICE, "Host"]"#, "STREAM"),
    (r#""create_notify": [DEVICE, "Host"]"#, "NOTIFY"),
    (r#""create_event": DEVICE"#, "EVENT"),
    (r#""export_memory": [DEVICE, MEMORY, 64]"#, "KEY"),
    (r#""create_stream": [DEVICE, "Device"]"#, "STREAM"),
    (r#""create_notify": [DEVICE, "Device"]"#, "NOTIFY"),
    (r#""create_timing_event": DEVICE"#, "EVENT"),
    (r#""create_count_notify": DEVICE"#, "NOTIFY"),
    (r#""export_notify": [DEVICE, NOTIFY]"#, "KEY"),
    (r#""import_memory": [DEVICE, KEY]"#, "MEMORY"),
    (r#""import_notify": [DEVICE, KEY, "Host"]"#, "NOTIFY"),
    (r#""device_count": []"#, ""),
    (r#""open_device": DEVICE"#, ""),
    (r#""close_device": DEVICE"#, ""),
    (r#""process_id": DEVICE"#, ""),
    (r#""set_peer_access": [DEVICE, 2001, true]"#, ""),
    (r#""peer_access_ready": [DEVICE, 2001]"#, ""),
    (r#""free": [DEVICE, MEMORY]"#, ""),
    (r#""map_for_peer": [DEVICE, MEMORY, 64, 1]"#, ""),
    (r#""allow_memory": [DEVICE, KEY, {"process": PROCESS, "pod_device": null}]"#, ""),
    (r#""allow_notify": [DEVICE, NOTIFY, {"process": PROCESS, "pod_device": null}]"#, ""),
    (r#""close_memory": [DEVICE, KEY]"#, ""),
    (r#""destroy_stream": [DEVICE, STREAM]"#, ""),
    (r#""queue_ids": [DEVICE, STREAM]"#, ""),
    (r#""synchronize": [DEVICE, STREAM, LIMIT]"#, ""),
    (r#""abort_stream": [DEVICE, STREAM]"#, ""),
    (r#""stop_stream": [DEVICE, STREAM]"#, ""),
    (r#""synchronize_event": [DEVICE, EVENT, LIMIT]"#, ""),
    (r#""elapsed": [DEVICE, EVENT, EVENT]"#, ""),
    (r#""destroy_event": [DEVICE, EVENT]"#, ""),
    (r#""destroy_notify": [DEVICE, NOTIFY]"#, ""),
    (r#""destroy_count_notify": [DEVICE, NOTIFY]"#, ""),
    (r#""notify_id": [DEVICE, NOTIFY]"#, ""),
    (r#""notify_location": [DEVICE, NOTIFY]"#, ""),
    (r#""notify_address": [DEVICE, NOTIFY]"#, ""),
    (r#""reset_notifies": [DEVICE, [NOTIFY, NOTIFY]]"#, ""),
    (r#""unload_binary": [DEVICE, STREAM]"#, ""),
    (r#""function": [DEVICE, STREAM, "aicpu_init"]"#, ""),
];

/// Templates of the other requests, each with the length of its payload.
const OTHERS: &[&str] = &[
    r#"[{"Link": [DEVICE, 2001]}, 0]"#,
    r#"[{"Upload": [DEVICE, MEMORY]}, 64]"#,
    r#"[{"Download": [DEVICE, MEMORY, 64]}, 0]"#,
    r#"[{"Load": [DEVICE, "libjunk.so"]}, 100]"#,
    r#"[{"Enqueue": [DEVICE, STREAM, {"Copy": [[MEMORY, MEMORY, 64], null]}]}, 0]"#,
    r#"[{"Enqueue": [DEVICE, STREAM, {"Copy": [[MEMORY, MEMORY, 32], 113]}]}, 0]"#,
    r#"[{"Enqueue": [DEVICE, STREAM, {"Record": NOTIFY}]}, 0]"#,
    r#"[{"Enqueue": [DEVICE, STREAM, {"Wait": [NOTIFY, 0]}]}, 0]"#,
    r#"[{"Enqueue": [DEVICE, STREAM, {"RecordEvent": EVENT}]}, 0]"#,
    r#"[{"Enqueue": [DEVICE, STREAM, {"WaitEvent": EVENT}]}, 0]"#,
    r#"[{"Enqueue": [DEVICE, STREAM, {"Launch": [STREAM, 1]}]}, 48]"#,
];

/// What the processes have been given, by the word that stands for it.
struct Known(Vec<(&'static str, Value)>);

impl Known {
    fn fill(&self, template: &str, random: &mut Rng) -> Value {
        let mut text = template.to_owned();
        for word in ["DEVICE", "LIMIT", "PROCESS", "MEMORY", "STREAM", "NOTIFY", "EVENT", "KEY"] {
            while text.contains(word) {
                // Now and then the value is of the wrong kind.
                let any = random.u8(..30) == 0;
                let fitting = Vec::from_iter(self.0.iter().filter(|(of, _)| any || *of == word));
                let value = random.choice(fitting).map_or(&Value::Null, |(_, value)| value);
                text = text.replacen(word, &value.to_string(), 1);
            }
        }
        serde_json::from_str(&text).unwrap()
    }

    fn learn(&mut self, word: &'static str, request: &Value, result: &Value) {
        // Copies between huge allocations would take all of the machine's memory.
        let huge = request[0]["Plain"]["allocate"][1].as_u64() > Some(1 << 20);
        if !word.is_empty() && !huge {
            self.0.push((word, result.get("key").or(result.get(0)).unwrap_or(result).clone()));
        }
    }
}

struct Connection(BufReader<Socket>);

impl Connection {
    fn open(address: &Address, process: &Value) -> Option<(Self, Value)> {
        let mut connection = Self(BufReader::new(address.connect(Duration::MAX).unwrap()));
        let greeting = json!({"version": env!("CARGO_PKG_VERSION"), "process": process, "rank": 0});
        let process = connection.exchange(&wire::line(&greeting)).ok()?.get("Ok")?.clone();
        connection.0.get_ref().set_read_timeout(Some(REPLY_TIMEOUT)).unwrap();
        Some((connection, process))
    }

    fn exchange(&mut self, bytes: &[u8]) -> std::io::Result<Value> {
        let mut line = String::new();
        self.0.get_ref().write_all(bytes)?;
        match self.0.read_line(&mut line)? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(serde_json::from_str(&line).unwrap()),
        }
    }

    fn call(&mut self, request: &Value) -> std::io::Result<Value> {
        let payload = vec![0; request[1].as_u64().unwrap_or(0).min(1 << 16) as usize];
        let reply = self.exchange(&[wire::line(request), payload].concat())?;
        let wanted = request[0]["Download"][2].as_u64().filter(|_| reply.get("Ok").is_some());
        std::io::copy(&mut (&mut self.0).take(wanted.unwrap_or(0)), &mut std::io::sink())?;
        Ok(reply)
    }
}

/// Sends valid and damaged requests, and returns how many damaged ones were answered.
fn misbehave(address: &Address, random: &mut Rng) -> usize {
    let mut first_connections = [(); 2].map(|()| Connection::open(address, &Value::Null).unwrap());
    let mut known = Known(vec![("DEVICE", json!(0)); 12]);
    known.0.extend([("DEVICE", json!(1)), ("LIMIT", json!({"secs": 0, "nanos": 1000}))]);
    known.0.extend([("LIMIT", json!({"secs": u64::MAX, "nanos": 0}))]);
    for (first_connection, process) in &mut first_connections {
        known.0.push(("PROCESS", process.clone()));
        for device in 0..2 {
            let _ = first_connection.call(&json!([{"Plain": {"open_device": device}}, 0]));
        }
    }
    let (mut connections, mut left_open, mut answered) = ([None, None], Vec::new(), 0);
    for step in 0..random.usize(10..80) {
        let which = usize::from(step > 5 && random.u8(..8) == 0);
        let open = || Connection::open(address, &first_connections[which].1).unwrap().0;
        let connection = connections[which].get_or_insert_with(open);
        let (call, creates) = CALLS[if step < 5 { step } else { random.usize(..CALLS.len()) }];
        let (mut request, creates) = match step < 5 || random.bool() {
            true => (known.fill(&format!(r#"[{{"Plain": {{{call}}}}}, 0]"#), random), creates),
            false => (known.fill(random.choice(OTHERS).unwrap(), random), ""),
        };
        let damaged = step >= 5 && random.u8(..3) == 0;
        if damaged {
            // The length is seldom damaged, because the server then only waits for more bytes.
            damage_value(if random.u8(..20) == 0 { &mut request } else { &mut request[0] }, random);
        }
        if damaged && random.u8(..10) == 0 {
            let mut bytes = wire::line(&request);
            damage_bytes(&mut bytes, random);
            let _ = connection.0.get_ref().write_all(&bytes);
            left_open.push(connections[which].take());
            continue;
        }
        match connection.call(&request) {
            Ok(reply) => {
                answered += usize::from(damaged);
                reply.get("Ok").inspect(|result| known.learn(creates, &request, result));
            }
            Err(_) => left_open.push(connections[which].take()),
        }
    }
    // A process that is killed may have calls in flight.
    drop(first_connections);
    for connection in connections.iter_mut().flatten() {
        for (call, _) in [CALLS[13], CALLS[0], CALLS[1]] {
            let _ =
                connection.call(&known.fill(&format!(r#"[{{"Plain": {{{call}}}}}, 0]"#), random));
        }
    }
    answered
}

#[test]
fn fuzz_the_requests_of_other_processes() {
    fuzz((200, 4), &[("damaged requests were answered", 50)], |random| {
        let soc = random.choice([Soc::A3, Soc::A5]).unwrap();
        let config = Config::cluster(soc, &"2+1".parse().unwrap()).check(random.bool());
        let npu = VirtualNpu::new(config).unwrap();
        let server = npu.serve().unwrap();
        let answered = misbehave(&Address::parse(&server.address()).unwrap(), random);
        drop(server);
        // Each connection's thread holds the machine.
        let start = Instant::now();
        while Arc::strong_count(&npu.0) > 1 {
            assert!(start.elapsed() < Duration::from_secs(60), "a call has outlived its process");
            std::thread::sleep(Duration::from_millis(1));
        }

        assert_eq!(npu.usage(), Usage::default());
        if answered > 1 { "damaged requests were answered" } else { "hardly any were" }
    });
}
