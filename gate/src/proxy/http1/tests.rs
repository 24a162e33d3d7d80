//! Framing, against inputs that could be read in two ways.

use bytes::BytesMut;

use super::{
    body::Decoder,
    head::{Scanner, parse_request},
};

/// The targets and bodies of the complete requests in `input`, and whether an error followed.
fn read(input: &[u8], mut step: impl FnMut() -> usize) -> (Vec<[Vec<u8>; 2]>, bool) {
    let (mut rest, mut buffer, mut scanner) = (input, BytesMut::new(), Scanner::default());
    let (mut requests, mut current) = (Vec::new(), None);
    loop {
        let progress = match &mut current {
            None => scanner.scan(&buffer.clone()).and_then(|head| {
                let Some(head) = head else { return Ok(false) };
                let (request, _) = parse_request(head)?;
                let framers = ["content-length", "transfer-encoding"];
                assert!(framers.iter().flat_map(|name| request.fields.all(name)).count() <= 1);
                let mut text = request.fields.iter().flat_map(|(name, value)| [name, value]);
                assert!(!text.any(|text| text.iter().any(|byte| b"\r\n\0".contains(byte))));
                assert!(request.target.iter().all(|&byte| byte > b' '));
                drop(buffer.split_to(head.text.len()));
                current = Some((Decoder::new(request.framing), request.target, Vec::new()));
                Ok(true)
            }),
            Some((decoder, target, body)) => match decoder.decode(&mut buffer) {
                Ok(Some(frame)) => {
                    body.extend(frame.data);
                    if frame.is_last {
                        requests.push([target.clone(), body.clone()]);
                        current = None;
                    }
                    Ok(true)
                }
                other => other.map(|_| false),
            },
        };
        match progress {
            Ok(true) => {}
            Ok(false) if !rest.is_empty() => {
                buffer.extend(rest.split_off(..step().min(rest.len())).unwrap());
            }
            end => return (requests, end.is_err()),
        }
    }
}

#[test]
fn framing_that_could_be_read_in_two_ways_is_rejected() {
    let heads = [
        "Content-Length: 1\r\nContent-Length: 2",
        "Content-Length: 1, 2",
        "Content-Length: +1",
        "Content-Length: -1",
        "Content-Length: 0x1",
        "Content-Length: 1 1",
        "Content-Length:",
        "Content-Length: 18446744073709551616",
        "Content-Length : 1",
        "A: b\r\n Content-Length: 1",
        "A: b\rContent-Length: 1",
        "Transfer-Encoding: identity",
        "Transfer-Encoding: chunked, identity",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: \x0bchunked",
        "Transfer-Encoding:",
        "Host: a\r\nHost: b",
    ];
    let chunks = [
        "\r\n\r\n",
        "1\na\r\n",
        "1;x\na\r\n",
        "1\r\nab\r\n",
        "1\r\na\n",
        "0x1\r\n",
        " 1\r\n",
        "-1\r\n",
    ];
    let chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    let inputs = (heads.iter().map(|head| format!("POST / HTTP/1.1\r\n{head}\r\n\r\n0\r\n\r\n")))
        .chain(chunks.iter().map(|chunk| format!("{chunked}{chunk}0\r\n\r\n")))
        .chain([format!("{chunked}10000000000000000\r\n"), chunked.replace("1.1", "1.0")]);
    for input in inputs {
        assert_eq!(read(input.as_bytes(), || 1), (Vec::new(), true), "{input:?}");
    }
}

#[test]
fn requests_are_the_same_however_they_are_cut_up_or_damaged() {
    let mut random = fastrand::Rng::with_seed(13);
    for _ in 0..3000 {
        let (mut input, mut expected) = (Vec::new(), Vec::new());
        for number in 0..random.usize(1..4) {
            let body = &b"GET /inner HTTP/1.1\r\n\r\n0\r\n\r\n"[..random.usize(..29)];
            input.extend(format!("POST /{number}?\">\u{e9} HTTP/1.1\r\nHost: a\r\n").bytes());
            if random.bool() {
                input.extend(format!("content-LENGTH: 0{0}, {0}\r\n\r\n", body.len()).bytes());
                input.extend(body);
            } else {
                input.extend(b"Content-Length: 3\r\nTransfer-Encoding:\tChunked \r\n\r\n");
                for chunk in body.chunks(random.usize(1..20)) {
                    input.extend(
                        [format!("{:X};a=b\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat(),
                    );
                }
                input.extend(b"0\r\nSum: 1\r\n\r\n");
            }
            expected.push([format!("/{number}?\">\u{e9}").into_bytes(), body.to_vec()]);
        }
        assert_eq!(read(&input, || random.usize(1..40)), (expected, false));

        for _ in 0..random.usize(1..4) {
            let place = random.usize(..input.len());
            input[place] = *random.choice(b"\r\n\0 \t:;,0f\xff").unwrap();
        }
        assert_eq!(read(&input, || random.usize(1..9)), read(&input, || usize::MAX));
    }
}
