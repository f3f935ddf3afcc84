//! What the command's own processes do with each other under a restricted network, also in a fence inside a fence.

use std::net::{TcpListener, UdpSocket};

use crate::support::{Run, World, lacks_program, probe};

/// Prints whether its own server and each port that it is given can be reached.
const REACH: &str = r#"
import socket, sys
own = socket.create_server(("", 0))
for port in [own.getsockname()[1], *map(int, sys.argv[1:])]:
    try: socket.create_connection(("127.0.0.1", port)); print("yes", end=" ")
    except OSError: print("no", end=" ")
"#;

fn server() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

#[test]
fn a_fence_inside_a_fence_has_the_network_rules_of_both() {
    if lacks_program("python3") {
        return;
    }
    let (world, (_one, one), (_two, two)) = (World::new(), server(), server());
    world.write("reach.py", REACH);
    let (only_one, only_two) =
        (format!("--host localhost:{one}"), format!("--host localhost:{two}"));
    for (outer, inner, expected) in [
        ("", "--network off", "yes no no "),
        ("", &*only_one, "yes yes no "),
        ("--audit --network off", &*only_two, "yes no yes "),
        ("--host localhost:*", &*only_two, "yes no yes "),
        (&*only_one, "--host localhost:1-65535", "yes yes no "),
        (&*only_one, &*only_two, "yes no no "),
    ] {
        let ran = world
            .sh()
            .line(&format!("set -f; fenced {outer} fenced {inner} python3 reach.py {one} {two}"));
        assert_eq!(ran.stdout, expected, "{outer} / {inner}: {}", ran.stderr);
    }
    let line = format!("fenced --network off python3 reach.py {one}; python3 reach.py {one}");
    world
        .fenced()
        .line(&line)
        .prints("yes no yes yes ")
        .says("A fenced that ran inside this one refused that");
}

#[test]
fn udp_reaches_the_commands_own_sockets_and_no_other() {
    if lacks_program("python3") {
        return;
    }
    let script = r#"
import socket, sys
def udp(family=socket.AF_INET):
    made = socket.socket(family, socket.SOCK_DGRAM); made.settimeout(20); return made
for attempt in range(2):
    with udp() as server, udp() as client:
        server.bind(("", port if attempt else 0)); port = server.getsockname()[1]
        client.sendto(b"ping", ("127.0.0.1", port))
        data, sender = server.recvfrom(9)
        server.sendmsg([data, b"-pong"], [], 0, sender)
        print(client.recvfrom(99) == (b"ping-pong", ("127.0.0.1", port)))
outside = ("127.0.0.1", int(sys.argv[1]))
for send in [lambda: udp().sendto(b"x", outside), lambda: udp().sendmsg([b"x"], [], 0, outside), lambda: udp().connect(outside)]:
    try: send(); print("sent")
    except OSError: pass
"#;
    let connected = "import socket
a, b = [socket.socket(type=socket.SOCK_DGRAM) for _ in 'ab']
a.bind(('127.0.0.1', 0)); b.connect(a.getsockname()); b.send(b'x'); print(a.recv(1))";
    let (world, outside) = (World::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let port = outside.local_addr().unwrap().port().to_string();
    for flags in [&["--network", "off"][..], &["--host", "a.test"]] {
        world
            .fenced()
            .args(flags)
            .args(["python3", "-c", script, &port])
            .run()
            .exits(0)
            .prints("True\nTrue\n")
            .says("blocked 3 actions");
        let ran = world.fenced().args(flags).args(["python3", "-c", connected]).run();
        if probe::landlock_version() >= 10 {
            ran.succeeds_silently().prints("b'x'\n");
        } else {
            ran.fails().says("Before Linux 7.2");
        }
    }
    outside.set_nonblocking(true).unwrap();
    assert!(outside.recv(&mut [0]).is_err());
}
