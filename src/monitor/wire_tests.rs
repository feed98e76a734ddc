//! What a rank makes of bytes that no rank would send.

use super::fuzzing::parse_control_bytes;
use super::tests::{assert_dies, run_alone, start_hosts};
use crate::control::{
    ControlMessage, Description, Edge, Failure, Finding, Greeting, MAX_FRAME_BYTES, Probe, WaitState, encode_frame,
};
use crate::error::Code;
use crate::hash::Random;
use crate::model::{Direction, Envelope, Label, MessageSize, Purpose};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

fn conversation() -> (Vec<u8>, usize) {
    let edges =
        vec![Edge { peer: 2, direction: Direction::Receive, sequence: 3, until_finished: true, listing: Some(1) }];
    let messages = [
        ControlMessage::Notice(Failure::timeout(1, "timed out".into(), Some(3), vec!["a line".into()])),
        ControlMessage::Announce { direction: Direction::Send, sequence: 9, signature: u64::MAX },
        ControlMessage::Description(Some(Description {
            envelope: Envelope::new(
                Purpose::Replay(4),
                vec![MessageSize::fixed(-1, 1 << 40), MessageSize::fixed(7, 0)],
            )
            .into(),
            label: Label::default(),
            is_unlisted: true,
        })),
        ControlMessage::Probe(Probe { collective: 2, line: "é".into() }),
        ControlMessage::Answer(WaitState { edges, ..WaitState::default() }.into()),
        ControlMessage::Finding(Finding::default()),
        ControlMessage::Goodbye { sent: 1, received: 2 },
    ];
    let greeting = Greeting { secret: [0; 16], from: 1, to: 0 }.encode();
    (messages.iter().map(encode_frame).fold(greeting, |all, frame| [all, frame].concat()), messages.len())
}

#[test]
fn damaged_bytes_never_panic_and_a_damaged_token_admits_nothing() {
    let (intact, count) = conversation();
    assert_eq!(parse_control_bytes(&intact), count);
    let mut random = Random(8);
    for _ in 0..5000 {
        let mut bytes = intact.clone();
        for _ in 0..1 + random.below(3) {
            bytes[random.below(intact.len() as u64) as usize] = random.below(256) as u8;
        }
        assert!(parse_control_bytes(&bytes) == 0 || bytes[..16] == intact[..16]);
    }
}

#[test]
fn strangers_garbage_and_oversized_frames_are_dropped_and_harm_nothing() {
    let _alone = run_alone();
    let ranks = start_hosts(&[1, 2], 300.0);
    let (address, token) = (ranks[0].topology.members[0].address.unwrap(), ranks[0].topology.token);
    let greeting = |secret, from| Greeting { secret, from, to: 0 }.encode();
    let notice = |culprit| {
        encode_frame(&ControlMessage::Notice(Failure::timeout(1, "forged".into(), Some(culprit), Vec::new())))
    };
    let attempts = [
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
        [greeting([0; 16], 1), notice(1)].concat(),
        [greeting(token.response(), 1), notice(1)].concat(),
        [greeting(token.challenge(), 99), notice(1)].concat(),
        [greeting(token.challenge(), 1), notice(99)].concat(),
        [greeting(token.challenge(), 1), (MAX_FRAME_BYTES as u32 + 1).to_le_bytes().to_vec()].concat(),
        [greeting(token.challenge(), 1), vec![2, 0, 0, 0, 0xff, 0xff]].concat(),
    ];
    let idle: Vec<_> = (0..200).map(|_| TcpStream::connect(address).unwrap()).collect();
    for bytes in attempts {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream.write_all(&bytes).unwrap();
        let closed = stream.read_to_end(&mut Vec::new());
        assert!(
            closed.as_ref().map_or_else(|error| error.kind() == std::io::ErrorKind::ConnectionReset, |_| true),
            "{closed:?}"
        );
    }
    drop(idle);
    std::thread::sleep(Duration::from_millis(500));
    assert!(ranks.iter().all(|rank| rank.verdict().is_ok()));
    ranks[1].abort("the real one".into());
    assert_dies(&ranks[0], Code::Peer, Some(1), "the real one");
}
