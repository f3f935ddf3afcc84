//! Unix sockets. Each server here is the test's own.

use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::Path;

use crate::support::{Mode, Ran, Run, Victim, World, eventually, lacks_program, probe};

/// Connects to each argument. `+NAME` first listens there, and `@` is the abstract namespace.
const CLIENT: &str = "
import socket, sys
servers = []
for name in sys.argv[1:]:
    address = name.lstrip('+').replace('@', '\\0')
    if name.startswith('+'):
        servers.append(socket.socket(socket.AF_UNIX))
        servers[-1].bind(address)
        servers[-1].listen()
    socket.socket(socket.AF_UNIX).connect(address)";

/// A socket's path has to be short.
fn world() -> Option<World> {
    (!lacks_program("python3")).then(|| World::under("/tmp"))
}

fn listen(world: &World, path: &str) -> UnixListener {
    let path = world.home.join(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    UnixListener::bind(path).unwrap()
}

fn connect(command: &mut std::process::Command, names: &[&str]) -> Ran {
    command.args(["python3", "-I", "-c", CLIENT]).args(names).run()
}

#[test]
fn an_outside_socket_is_blocked_and_those_inside_are_not() {
    let Some(world) = world() else { return };
    let _servers = [listen(&world, "app.sock"), listen(&world, "code/web/own.sock")];
    world.prepare("ln -s ../../app.sock link");
    connect(&mut world.in_mode(Mode::Bare), &["link"]).exits(0);
    for name in ["../../app.sock", "link"] {
        connect(&mut world.supervised(), &[name]).fails();
        assert_eq!(world.blocks(), ["connect ~/app.sock"]);
    }
    connect(&mut world.supervised(), &["../../missing.sock"]).fails().has_no_card();
    drop(listen(&world, "stale.sock"));
    if cfg!(target_os = "linux") {
        connect(&mut world.supervised(), &["../../stale.sock"])
            .says("ConnectionRefused")
            .has_no_card();
    }
    let in_temp = format!("+{}/tmp/ipc", world.top.display());
    connect(&mut world.supervised(), &["own.sock", "+new.sock", &in_temp]).exits(0).has_no_card();
    if cfg!(target_os = "linux") && probe::landlock_version() > 0 {
        let own = world.root.join("own.sock");
        connect(&mut world.in_mode(Mode::KernelOnly), &[own.to_str().unwrap(), "+made.sock"])
            .exits(0);
        let ran = connect(&mut world.in_mode(Mode::KernelOnly), &["link"]);
        let is_admitted = world.report()["not_enforced"].to_string().contains("Unix sockets");
        assert_eq!(is_admitted, probe::landlock_version() < 9);
        assert_eq!(ran.status.success(), is_admitted);
    }
}

#[test]
fn listing_a_socket_needs_approval_and_a_planted_link_does_not_redirect_it() {
    let Some(world) = world() else { return };
    let _servers = [listen(&world, "run/app.sock"), listen(&world, "other.sock")];
    let name = "../../run/app.sock";
    connect(&mut world.fenced(), &[name]).fails().says("--socket ~/run/app.sock");
    world.ask(&format!("why {name}")).exits(1).lists("blocked");
    connect(world.fenced().args(["--socket", name]), &[name]).succeeds_silently();
    world.ask("--socket nothing true").exits(125).says("does not exist");
    world.ask(&format!("allow {name}")).exits(125).says("--socket");
    world.write("fenced.toml", "sockets = ['/']");
    world.ask("true").exits(125).says("full access");
    world.write("fenced.toml", "sockets = ['~/run']");
    connect(&mut world.fenced(), &[name]).fails().says("fenced trust");
    world.ask("trust").lists("socket ~/run");
    connect(&mut world.fenced(), &[name]).succeeds_silently();
    world.ask(&format!("why {name}")).exits(0).lists("reachable");
    assert!(world.policy()["sockets"].to_string().contains("fenced.toml:1"));
    world.prepare("ln -s ../../other.sock mine.sock");
    connect(world.fenced().args(["--socket", "mine.sock"]), &["mine.sock"]).exits(125).says("link");
}

#[test]
fn ssh_agent_is_reachable_and_docker_is_opt_in_and_says_what_it_means() {
    let Some(world) = world() else { return };
    let _servers = [listen(&world, "agent.sock"), listen(&world, "docker.sock")];
    let fenced = |flags: &[&str]| {
        let mut command = world.fenced();
        command.env("SSH_AUTH_SOCK", world.home.join("agent.sock")).args(flags);
        command.env("DOCKER_HOST", format!("unix://{}/docker.sock", world.home.display()));
        command
    };
    connect(&mut fenced(&[]), &["../../agent.sock"]).succeeds_silently();
    connect(&mut fenced(&["--profile", "untrusted"]), &["../../agent.sock"]).fails();
    connect(&mut fenced(&[]), &["../../docker.sock"]).fails().says("full access to the host");
    connect(&mut fenced(&["--profile", "docker"]), &["../../docker.sock"]).succeeds_silently();
    world.write("fenced.toml", "profiles = ['docker', 'desktop']");
    assert_eq!(
        world.policy()["needs_approval"],
        serde_json::json!(["profile docker", "profile desktop"])
    );
    world.ask("trust").lists("full access to the host");
}

#[cfg(target_os = "linux")]
#[test]
fn abstract_sockets_and_datagrams_follow_the_same_rule() {
    use std::os::linux::net::SocketAddrExt;
    let Some(world) = world() else { return };
    let name = world.top.to_str().unwrap();
    let address = std::os::unix::net::SocketAddr::from_abstract_name(name).unwrap();
    let _servers = (
        UnixListener::bind_addr(&address).unwrap(),
        UnixDatagram::bind(world.home.join("dgram")).unwrap(),
    );
    let (outside, own) = (format!("@{name}"), format!("+@{name}-own"));
    for flags in [&[][..], &["--socket", "@elsewhere"]] {
        connect(world.supervised().args(flags), &[&outside]).fails();
        assert_eq!(world.blocks(), [format!("connect {outside}")]);
        connect(world.fenced().args(flags), &[&own]).succeeds_silently();
    }
    connect(world.fenced().args(["--socket", &outside]), &[&outside]).succeeds_silently();
    let send =
        "from socket import *; socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', '../../../home/dgram')";
    world.supervised().args(["python3", "-I"]).line(send).fails();
    assert_eq!(world.blocks(), ["connect ~/dgram"]);
}

#[test]
fn socket_pairs_and_the_ip_network_are_left_alone() {
    let Some(world) = world() else { return };
    let script = "from socket import *
one, other = socketpair(); one.send(b'x')
server = create_server(('127.0.0.1', 0)); create_connection(server.getsockname())
socket(AF_INET, SOCK_DGRAM).sendto(b'x', server.getsockname())";
    world.fenced().args(["python3", "-I"]).line(script).succeeds_silently();
}

#[test]
fn an_outside_tmux_server_survives_and_one_inside_works() {
    let Some(world) = world().filter(|_| !lacks_program("tmux")) else { return };
    let temp = world.top.join("tmp");
    let tmux =
        |command: &mut std::process::Command, line| command.env("TMUX_TMPDIR", &temp).line(line);
    let _server = Victim(
        world
            .command("tmux")
            .env("TMUX_TMPDIR", &temp)
            .args(["-f", "/dev/null", "-D"])
            .spawn()
            .unwrap(),
    );
    let socket = temp.join(format!("tmux-{}/default", nix::unistd::getuid()));
    eventually("tmux listens", || Path::exists(&socket));
    tmux(&mut world.supervised(), "tmux kill-server").fails();
    assert_eq!(world.blocks(), [format!("connect {}", socket.display())]);
    tmux(&mut world.sh(), "tmux -N list-sessions").exits(0);
    if cfg!(target_os = "linux") {
        let line = "tmux -L inside new -d 'sleep 60' && tmux -L inside kill-server";
        tmux(&mut world.fenced(), line).exits(0).has_no_card();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_agents_later_command_reaches_the_socket_of_an_earlier_one() {
    let Some(world) = world().filter(|_| probe::landlock_version() > 0) else { return };
    let _outside = listen(&world, "app.sock");
    world.write("client.py", CLIENT);
    world.write("server.py", format!("{CLIENT}\nimport os, time\nprint(flush=True)\nwhile os.path.exists('server.py'): time.sleep(0.1)"));
    let shell = |line| world.command("fenced-shell").env("FENCED_ROOT", &world.root).line(line);
    shell("python3 -I server.py +$TMPDIR/dev > ready 2>&1 &").exits(0);
    world.await_line("ready");
    shell("python3 -I client.py $TMPDIR/dev").succeeds_silently();
    shell("python3 -I client.py ~/app.sock").fails().says("fenced: blocked");
}

/// `mv` would hide a refusal by copying.
#[test]
fn no_rule_on_sockets_or_reading_keeps_files_from_moving_between_writable_places() {
    let Some(world) = world() else { return };
    world.prepare("mkdir ~/.npm ~/.ssh");
    let script = "import os, tempfile
for folder in [tempfile.mkdtemp(), os.path.expanduser('~/.npm')]:
    open('a', 'w'); os.rename('a', folder + '/a'); os.link(folder + '/a', 'b')
    os.rename(folder + '/a', 'c'); os.remove('b'); os.remove('c')";
    for mode in Mode::fenced() {
        for flags in [&[][..], &["--hide", "../../.ssh"]] {
            world.in_mode(mode).args(flags).args(["python3", "-I"]).line(script).exits(0);
        }
    }
}
