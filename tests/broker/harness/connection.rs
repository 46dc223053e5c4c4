//! A blocking connection that sends exactly the bytes or requests it is given.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::PATIENCE;

pub const CLIENT_ID: &str = "corelog-tests";

pub struct Connection {
    stream: TcpStream,
    sent: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoReply {
    Closed,
    Silence,
}

/// A request on its way: what is needed to recognise and decode its reply.
pub struct Pending<R> {
    correlation_id: i32,
    pub version: i16,
    request: std::marker::PhantomData<R>,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream, sent: 0 }
    }

    /// Whether the broker has closed its end, however much is left to read.
    pub fn is_closed_by_broker(&self) -> bool {
        // A close behind unsent bytes shows only when the broker's kernel rejects new ones.
        (&self.stream).write(&[0]).is_err()
    }

    /// Sends a request and requires its reply.
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let pending = self.send(version, request);
        self.receive(&pending)
            .unwrap_or_else(|why| panic!("no reply to API key {}: {why:?}", R::KEY))
    }

    /// Sends without waiting, so that requests can be pipelined.
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Pending<R> {
        self.sent += 1;
        self.send_bytes(&frame(&encode_request(self.sent, version, request)));
        Pending {
            correlation_id: self.sent,
            version,
            request: std::marker::PhantomData,
        }
    }

    /// Reads the next reply, which must be the one to `pending` and hold nothing else.
    pub fn receive<R: Request>(&mut self, pending: &Pending<R>) -> Result<R::Response, NoReply> {
        let mut bytes = self.receive_frame()?;
        let header_version = R::Response::header_version(pending.version);
        let header = ResponseHeader::decode(&mut bytes, header_version).unwrap();
        assert_eq!(
            header.correlation_id, pending.correlation_id,
            "reply out of order"
        );
        let response = R::Response::decode(&mut bytes, pending.version).unwrap();
        assert!(bytes.is_empty(), "{} bytes after the reply", bytes.len());
        Ok(response)
    }

    /// A broker may close before it has read everything; the next receive reports that.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        if let Err(error) = self.stream.write_all(bytes) {
            assert_eq!(no_reply(error), NoReply::Closed, "the broker does not read");
        }
    }

    /// The next frame, without its length.
    pub fn receive_frame(&mut self) -> Result<Bytes, NoReply> {
        self.await_reply(PATIENCE)?;
        self.stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut length = [0; 4];
        self.stream.read_exact(&mut length).map_err(no_reply)?;
        let mut body = vec![0; usize::try_from(i32::from_be_bytes(length)).unwrap()];
        self.stream.read_exact(&mut body).map_err(no_reply)?;
        Ok(body.into())
    }

    /// Waits up to `limit` for a reply to begin, and leaves it unread.
    pub fn await_reply(&mut self, limit: Duration) -> Result<(), NoReply> {
        self.stream.set_read_timeout(Some(limit)).unwrap();
        loop {
            return match self.stream.peek(&mut [0]) {
                Ok(0) => Err(NoReply::Closed),
                Ok(_) => Ok(()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => Err(no_reply(error)),
            };
        }
    }
}

/// Header and body, without the length.
pub fn encode_request<R: Request>(correlation_id: i32, version: i16, request: &R) -> Vec<u8> {
    let mut bytes = Vec::new();
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(CLIENT_ID.into()))
        .encode(&mut bytes, R::header_version(version))
        .unwrap();
    request.encode(&mut bytes, version).unwrap();
    bytes
}

/// Puts the length in front.
pub fn frame(body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(4 + body.len());
    bytes.put_i32(body.len() as i32);
    bytes.put_slice(body);
    bytes
}

fn no_reply(error: io::Error) -> NoReply {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => NoReply::Silence,
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            NoReply::Closed
        }
        _ => panic!("the connection failed: {error}"),
    }
}
