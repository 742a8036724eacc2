//! Cuts a byte stream into packets of the GDB remote protocol, and wraps replies.
//!
//! A packet is `$`, a payload, `#` and two digits of checksum. Nothing here looks at what the payload means.

/// A longer packet is dropped, and answered as a damaged one.
pub const MOST_PACKET_BYTES: usize = 0x2_0000;
const CTRL_C: u8 = 3;

#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    Packet(Vec<u8>),
    Damaged,
    Interrupt,
}

#[derive(Default)]
pub struct Deframer {
    /// The payload so far, within a packet.
    payload: Option<Vec<u8>>,
    /// The checksum's digits so far, after a payload.
    digits: Option<Vec<u8>>,
}

fn checksum(payload: &[u8]) -> u8 {
    payload.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

impl Deframer {
    pub fn push(&mut self, byte: u8) -> Option<Frame> {
        if byte == b'$' {
            *self = Self { payload: Some(Vec::new()), digits: None };
            return None;
        }
        let Some(payload) = &mut self.payload else {
            return if byte == CTRL_C { Some(Frame::Interrupt) } else { None };
        };
        let Some(digits) = &mut self.digits else {
            if byte == b'#' {
                self.digits = Some(Vec::new());
            } else if payload.len() <= MOST_PACKET_BYTES {
                payload.push(byte);
            }
            return None;
        };
        digits.push(byte);
        if digits.len() < 2 {
            return None;
        }
        let is_whole = payload.len() <= MOST_PACKET_BYTES
            && hex::decode(digits).is_ok_and(|sum| sum == [checksum(payload)]);
        let payload = std::mem::take(self).payload?;
        Some(if is_whole { Frame::Packet(payload) } else { Frame::Damaged })
    }
}

/// Wraps a payload as a packet. The payload must already be escaped.
pub fn frame(payload: &[u8]) -> Vec<u8> {
    [b"$", payload, format!("#{:02x}", checksum(payload)).as_bytes()].concat()
}

pub fn escape(bytes: &[u8]) -> Vec<u8> {
    let escaped = |&byte: &u8| match byte {
        b'$' | b'#' | b'}' | b'*' => [Some(b'}'), Some(byte ^ 0x20)],
        _ => [Some(byte), None],
    };
    bytes.iter().flat_map(escaped).flatten().collect()
}

pub fn unescape(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.iter();
    std::iter::from_fn(|| match *bytes.next()? {
        b'}' => bytes.next().map(|byte| byte ^ 0x20),
        byte => Some(byte),
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_packet_is_found_after_any_noise(noise: Vec<u8>, payload: Vec<u8>) {
            let mut deframer = Deframer::default();
            let payload = escape(&payload);
            noise.into_iter().for_each(|byte| drop(deframer.push(byte)));
            let frames: Vec<_> = frame(&payload).into_iter().filter_map(|byte| deframer.push(byte)).collect();
            prop_assert_eq!(frames, [Frame::Packet(payload)]);
        }

        #[test]
        fn escaping_loses_nothing(bytes: Vec<u8>) {
            prop_assert_eq!(unescape(&escape(&bytes)), bytes);
        }
    }

    #[test]
    fn wrong_sums_and_long_packets_are_damaged() {
        for bytes in [b"$g#00".to_vec(), frame(&vec![0; MOST_PACKET_BYTES + 1])] {
            let mut deframer = Deframer::default();
            assert_eq!(bytes.into_iter().find_map(|byte| deframer.push(byte)), Some(Frame::Damaged));
        }
    }
}
