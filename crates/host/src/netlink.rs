//! One request to the kernel over netlink(7), and its answers.

use std::io;

use nix::libc;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketType, recv, send, socket};

const HEADER_BYTES: usize = 16;
/// The kernel puts no more into one datagram.
const DATAGRAM_BYTES: usize = 32 << 10;

/// Returns the body of each answer. Without a `protocol` it is about routes. Blocks.
pub fn request(
    protocol: Option<Protocol>,
    kind: u16,
    flags: i32,
    body: &[&[u8]],
) -> io::Result<Vec<Vec<u8>>> {
    let body = body.concat();
    let length = (HEADER_BYTES + body.len()) as u32;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags) as u16;
    let message =
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body];
    let kernel = socket(AddressFamily::NETLINK, SocketType::RAW, protocol)?;
    send(&kernel, &message.concat(), SendFlags::empty())?;
    let (mut answers, mut datagram) = (Vec::new(), vec![0; DATAGRAM_BYTES]);
    loop {
        let (length, _) =
            rustix::io::retry_on_intr(|| recv(&kernel, &mut datagram[..], RecvFlags::empty()))?;
        let mut rest = &datagram[..length];
        while let [a, b, c, d, low, high, ..] = *rest {
            let length = u32::from_ne_bytes([a, b, c, d]) as usize;
            let answer = rest.get(HEADER_BYTES..length).ok_or(io::ErrorKind::InvalidData)?;
            if [libc::NLMSG_ERROR, libc::NLMSG_DONE]
                .contains(&u16::from_ne_bytes([low, high]).into())
            {
                let error = answer.first_chunk().map_or(0, |&code| i32::from_ne_bytes(code));
                return if error == 0 {
                    Ok(answers)
                } else {
                    Err(io::Error::from_raw_os_error(-error))
                };
            }
            answers.push(answer.into());
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}
