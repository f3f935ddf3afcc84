//! Passes a DNS query on to a real name server.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{Packet, PacketFlag};

const PATIENCE: Duration = Duration::from_secs(3);
/// Over UDP, a reply can be this long without the client having said that it takes more.
pub const SHORT_REPLY: usize = 512;

pub fn ask_over_udp(query: &[u8], server: SocketAddr) -> io::Result<Vec<u8>> {
    let any: IpAddr =
        if server.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.send(query)?;
    let mut reply = vec![0; 4096];
    let length = socket.recv(&mut reply)?;
    reply.truncate(length);
    Ok(reply)
}

/// Goes on over TCP if the reply does not fit.
pub fn ask(query: &[u8], server: SocketAddr) -> io::Result<Vec<u8>> {
    let is_whole = |reply: &Vec<u8>| {
        Packet::parse(reply).is_ok_and(|reply| !reply.has_flags(PacketFlag::TRUNCATION))
    };
    if let Some(reply) = ask_over_udp(query, server).ok().filter(is_whole) {
        return Ok(reply);
    }
    let stream = TcpStream::connect_timeout(&server, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    write_framed(&stream, query)?;
    read_framed(&stream)
}

/// Over TCP, each message follows its length.
pub fn read_framed(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message).map(|()| message)
}

pub fn write_framed(mut stream: &TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat())
}

/// The name that a reply is about, and the addresses that it gives.
pub fn addresses_in(reply: &[u8]) -> Option<(String, Vec<IpAddr>)> {
    let reply = Packet::parse(reply).ok()?;
    let addresses = reply.answers.iter().filter_map(|record| match &record.rdata {
        RData::A(data) => Some(Ipv4Addr::from_bits(data.address).into()),
        RData::AAAA(data) => Some(Ipv6Addr::from_bits(data.address).into()),
        _ => None,
    });
    Some((reply.questions.first()?.qname.to_string().to_ascii_lowercase(), addresses.collect()))
}
