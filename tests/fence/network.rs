//! The network policy, as far as loopback can show it. `tests/network` has the rest.

use crate::support::{Run, World};

const USERS: &str = "../../.config/fenced/config.toml";

fn hosts(world: &World, flags: &str) -> (String, Vec<String>) {
    let policy = world.ask(format!("policy --json {flags}").trim()).exits(0).stdout;
    let policy: serde_json::Value = serde_json::from_str(&policy).unwrap();
    let value = |entry: &serde_json::Value| entry["value"].as_str().unwrap().to_owned();
    (value(&policy["network"]), policy["hosts"].as_array().unwrap().iter().map(value).collect())
}

#[track_caller]
fn assert_policy(world: &World, flags: &str, mode: &str, listed: &[&str]) {
    assert_eq!(
        hosts(world, flags),
        (mode.to_owned(), listed.iter().map(|&at| at.to_owned()).collect())
    );
}

#[test]
fn hosts_imply_the_mode_and_a_stored_host_never_restricts() {
    let world = World::new();
    world.prepare("fenced allow --host a.test");
    assert_policy(&world, "", "open", &[]);
    assert_policy(&world, "--host b.test:22", "hosts", &["b.test:22", "a.test:443"]);
    world.prepare("fenced allow --remove --host a.test");
    for (file, flags, mode) in [
        ("hosts = []", "", "hosts"),
        ("hosts = []", "--network open", "open"),
        ("network = 'open'\nhosts = ['a.test']", "", "open"),
        ("network = 'off'\nhosts = ['a.test']", "--host b.test", "off"),
    ] {
        world.write("fenced.toml", file);
        assert_policy(&world, flags, mode, &[]);
    }
    world.write(world.top.join("system.toml"), "network = 'off'");
    assert_policy(&world, "--network open", "off", &[]);
}

#[test]
fn a_project_restricts_freely_and_widens_with_approval() {
    let world = World::new();
    world.write("fenced.toml", "hosts = ['a.mine.test', 'b.test']");
    assert_policy(&world, "", "hosts", &["a.mine.test:443", "b.test:443"]);
    assert_policy(&world, "--host c.test", "hosts", &["c.test:443"]);
    world.write(USERS, "hosts = ['*.mine.test']");
    world.ask("why b.test:443").exits(1).lists("blocked");
    world.ask("why https://a.mine.test/path").exits(0).lists("wildcard");
    // An exact name also allows a private address, which the wildcard does not.
    world.ask("true").says("host a.mine.test:443 and 1 more").says("fenced trust");
    world.ask("trust").exits(0);
    world.ask("why --host b.test").exits(0).lists("fenced.toml:1");

    world.write("fenced.toml", "network = 'open'");
    assert_policy(&world, "", "hosts", &["*.mine.test:443"]);
    world.write(USERS, "network = 'off'");
    world.write("fenced.toml", "hosts = ['b.test']");
    assert_policy(&world, "", "off", &[]);
}

#[test]
fn a_command_cannot_add_a_host_for_a_later_run() {
    let world = World::new();
    world.write("fenced.toml", "hosts = ['a.test']");
    let replace = |text: &str| {
        let line = format!("echo \"{text}\" > fenced.toml");
        world.fenced().args(["--unprotect", "fenced.toml"]).line(&line).exits(0);
    };
    for text in ["hosts = ['a.test', 'b.test']", "hosts = ['a.test', 'b.test', 'c.test']", ""] {
        replace(text);
        assert_policy(&world, "", "hosts", &["a.test:443"]);
    }
    world.ask("-- fenced allow --host b.test").exits(125).says("inside a fence");
    world.ask("trust").exits(0);
    assert_policy(&world, "", "open", &[]);
}

#[test]
fn a_malformed_host_is_an_error_with_its_line() {
    let world = World::new();
    world.write("fenced.toml", "hosts = [\n'a.test',\n'https://b.test/',\n]");
    world.ask("true").exits(125).says("fenced.toml:3").says("no URL");
    world.write("fenced.toml", "");
    world.ask("--host a.test:99999 true").exits(125).says("1 to 65535");
    world
        .fenced()
        .env("HTTPS_PROXY", "socks5://me:secret@p.test")
        .args(["--host", "a.test", "true"])
        .run()
        .exits(125)
        .says("HTTPS_PROXY")
        .never_says("secret");
}

#[test]
fn allow_adds_a_host_to_the_projects_file_above_its_tables() {
    let world = World::new();
    world.write("fenced.toml", "# mine\n[undo]\nmax_age = '1d'\n");
    world
        .ask("allow --project --host a.test --host b.test:22")
        .exits(0)
        .lists("every host that it does not list");
    assert_policy(&world, "", "hosts", &["a.test:443", "b.test:22"]);
    assert!(world.read("fenced.toml").contains("# mine"));
}

#[test]
fn an_agents_profile_lists_its_api_and_restricts_nothing() {
    let world = World::new();
    assert_policy(&world, "--profile claude", "open", &[]);
    assert!(
        hosts(&world, "--profile claude --network hosts")
            .1
            .contains(&"api.anthropic.com:443".to_owned())
    );
}

#[cfg(target_os = "linux")]
mod enforced {
    use std::net::TcpListener;

    use super::*;
    use crate::support::{FENCED, lacks_program, probe};

    const SERVERS: &str = r#"
import os, socket as s, threading
def talk(family, bound, to=None, source=None, waits=True):
    with s.socket(family) as server, s.socket(family) as client:
        server.bind(bound); server.listen()
        if source: client.bind(source)
        at = (to, server.getsockname()[1]) if to else bound
        client.setblocking(waits)
        while client.connect_ex(at) not in (0, 106): pass
        client.send(b"x"); assert server.accept()[0].recv(1) == b"x"
        return at
talk(s.AF_INET, ("127.0.0.1", 0), "localhost")
talk(s.AF_INET, ("", 0), "0.0.0.0", source=("127.0.0.1", 0))
talk(s.AF_INET, ("", 0), "127.0.0.1", waits=False)
talk(s.AF_UNIX, "socket"); os.remove("socket")
talk(s.AF_UNIX, f"\0own{os.getpid()}")
# A port that was only borrowed is free again, and nobody answers there.
free = talk(s.AF_INET, ("127.0.0.1", 0), "127.0.0.1")
assert s.socket().connect_ex(free) == 111
with s.socket() as one: one.bind(("127.0.0.1", 0)); at = one.getsockname()
s.socket().bind(at)
# A full queue holds up its caller, and nobody else.
server = s.create_server(("127.0.0.1", 0), backlog=0)
callers = [threading.Thread(target=lambda: s.create_connection(server.getsockname())) for _ in range(3)]
for caller in callers: caller.start()
for caller in callers: open("file", "w"); server.accept()
"#;

    fn connect(port: u16) -> String {
        format!("bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}'")
    }

    fn outside() -> (TcpListener, u16) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        (listener, port)
    }

    #[test]
    fn the_commands_own_servers_work_also_where_pidfd_getfd_is_refused() {
        if lacks_program("python3") {
            return;
        }
        let world = World::new();
        world.write("fenced.toml", "network = 'off'");
        world.write("servers.py", SERVERS);
        let (number, errno) = (libc::SYS_pidfd_getfd.to_string(), libc::EPERM.to_string());
        // The shell's supervisor also makes the Unix connections itself, as on an older kernel.
        for fenced in [FENCED.to_owned(), format!("{FENCED}-shell")] {
            world.command(&fenced).line("python3 servers.py").succeeds_silently();
            let mut as_in_docker = world.command(probe::path());
            as_in_docker
                .args(["--probe-denying", &number, &errno, &fenced])
                .line("python3 servers.py")
                .succeeds_silently();
        }
    }

    #[test]
    fn another_programs_port_is_refused_until_it_is_listed() {
        let (world, (listener, port)) = (World::new(), outside());
        let line = format!("{} 2>/dev/null || true", connect(port));
        let ran = world.supervised().args(["--network", "off", "--on-block", "fail"]).line(&line);
        ran.exits(123).says("Network: off").never_says("fenced allow");
        assert_eq!(world.blocks(), [format!("connect 127.0.0.1:{port}")]);
        assert_eq!(world.report_without_noise()["blocked"][0]["rule"], "network");
        let listing = || world.fenced().args(["--network", "hosts"]).line(&connect(port));
        listing().fails().says(&format!("fenced allow --host localhost:{port}"));
        assert!(listener.accept().is_err());
        world.ask("allow --last").exits(0);
        listing().succeeds_silently();
        assert!(listener.accept().is_ok());
    }

    #[test]
    fn an_earlier_commands_server_is_reached_in_the_shell() {
        if lacks_program("python3") {
            return;
        }
        let world = World::new();
        world.write("fenced.toml", "network = 'off'");
        let shell = |line: &str| world.command(format!("{FENCED}-shell")).line(line);
        let server = "import socket; s = socket.create_server((\"\", 0)); s.settimeout(60); print(s.getsockname()[1], flush=True); s.accept()";
        shell(&format!("python3 -c '{server}' >port 2>/dev/null &")).exits(0);
        let line = connect(world.await_line("port").parse().unwrap());
        world.fenced().line(&line).fails().says("fenced: blocked");
        shell(&line).succeeds_silently();
    }

    #[test]
    fn with_no_supervisor_hosts_does_not_start_and_a_nested_fence_cannot_widen() {
        let (world, (listener, port)) = (World::new(), outside());
        world
            .ask("--kernel-only --best-effort --host a.test touch made")
            .exits(125)
            .says("needs the supervisor");
        assert!(!world.has("made"));
        world.ask("--host a.test -- fenced --host a.test touch made").succeeds_silently();
        for (outer, inner) in [("off", "open"), ("open", "off")] {
            world
                .fenced()
                .args(["--network", outer, "fenced", "--network", inner])
                .line(&connect(port))
                .fails();
        }
        assert!(listener.accept().is_err());
    }

    #[test]
    fn other_kinds_of_socket_and_the_multiplexed_call_are_refused() {
        let world = World::new();
        let call = |words: &str| {
            world.supervised().args(["--network", "off"]).args(probe::words(words)).run()
        };
        for (family, kind, protocol) in [
            (libc::AF_PACKET, libc::SOCK_RAW, 0),
            (libc::AF_INET, libc::SOCK_DGRAM, libc::IPPROTO_ICMP),
            (libc::AF_VSOCK, libc::SOCK_STREAM, 0),
        ] {
            call(&format!("{} {family} {kind} {protocol}", libc::SYS_socket))
                .exits(libc::EACCES)
                .says("neither TCP nor UDP");
        }
        #[cfg(target_arch = "x86_64")]
        call("i386:102 1 w:2,1,0").exits(libc::ENOSYS);
    }
}
