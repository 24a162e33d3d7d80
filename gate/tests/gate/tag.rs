//! Reading and adding the tag.

use http::{HeaderMap, HeaderName, HeaderValue};
use insitu_gate::tag::{self, Tag};

fn headers(lines: &[(&'static str, &[u8])]) -> HeaderMap {
    let header = |(name, value): &(&'static str, &[u8])| {
        (HeaderName::from_static(name), HeaderValue::from_bytes(value).unwrap())
    };
    lines.iter().map(header).collect()
}

#[test]
fn malformed_business_baggage_is_no_tag() {
    let samples: [&[u8]; 7] = [
        b"",
        b",,=;",
        b"\xff\xfe=1",
        b"insitu-test",
        b"insitu-tests=a",
        b"a=insitu-test=b",
        b"a=1;insitu-test=b",
    ];
    for sample in samples {
        assert_eq!(tag::read(&headers(&[("baggage", sample)])), Tag::Absent);
    }
}

#[test]
fn either_header_carries_the_token() {
    let split = headers(&[("baggage", b"\xff=1;p"), ("baggage", b"b=2 , insitu-test = t1 ;ttl=3")]);
    assert_eq!(tag::read(&split), Tag::Token("t1"));
    assert_eq!(tag::read(&headers(&[("x-insitu-test", b"t1, t1")])), Tag::Token("t1"));
    let differing = headers(&[("x-insitu-test", b"t1"), ("baggage", b"insitu-test=t2")]);
    assert_eq!(tag::read(&differing), Tag::Garbled);
    assert_eq!(tag::read(&headers(&[("baggage", b"insitu-test=\xff")])), Tag::Garbled);
}

#[test]
fn adding_replaces_the_token_and_keeps_other_members() {
    let mut request = headers(&[
        ("baggage", b"a=1;p, insitu-test=old"),
        ("baggage", b"b=2"),
        ("x-insitu-test", b"old"),
    ]);
    tag::add(&mut request, "new").unwrap();
    let expected = headers(&[("baggage", b"insitu-test=new,a=1;p,b=2"), ("x-insitu-test", b"new")]);
    assert_eq!(request, expected);
    assert!(tag::add(&mut request, "a,b=c").is_err());
}
