//! Job control and full-screen programs, on a real terminal.

use crate::support::Finish;
use crate::support::pty::Terminal;
use crate::support::{Run, World, eventually, lacks_program, state_of};

const ECHOING_JOB: &str = "echo ready; while read line; do echo got $line; done; exit 3";

#[test]
fn one_ctrl_c_arrives_once_and_a_resize_arrives() {
    let world = World::new();
    let script = "trap 'n=$((n + 1)); echo interrupt $n' INT; trap 'stty size' WINCH; trap 'echo total $n; exit' QUIT
        [ -t 0 ] && [ -t 1 ] && [ -t 2 ] && echo ready > /dev/tty; while :; do sleep 0.05; done";
    world.write("job.sh", format!("ulimit -c 0; {script}"));
    let mut terminal = Terminal::shell(&world);
    terminal.send("fenced sh job.sh\n").expect("ready").send("\x03").expect("interrupt 1");
    terminal.resize(30, 100).expect("30 100").send("\x1c").expect("total 1").expect("outer> ");
}

#[test]
fn ctrl_c_ends_a_shell_loop_and_reaches_a_command_in_its_own_group() {
    let world = World::new();
    world.write("job.sh", "echo ready; exec sleep 100");
    let mut terminal = Terminal::shell(&world);
    terminal.send("for i in 1 2; do fenced sh job.sh; done\n").expect("ready").send("\x03");
    assert!(!terminal.read_until("outer> ").contains("ready"));
    if cfg!(target_os = "linux") {
        terminal
            .send("fenced timeout 100 sh job.sh\n")
            .expect("ready")
            .send("\x03")
            .expect("outer> ");
    }
}

#[test]
fn ctrl_z_and_fg_work() {
    let world = World::new();
    world.write("job.sh", ECHOING_JOB);
    let mut terminal = Terminal::shell(&world);
    terminal.send("fenced sh job.sh\n").expect("ready");
    // Many rounds, so that a stop meets the messages of the round before it.
    for _ in 0..20 {
        terminal.send("\x1a").expect("Stopped").expect("outer> ");
        let fenced = terminal.send("jobs -p\n").expect("-p").read_until("outer> ");
        terminal.send("fg\n").expect("job.sh").send("it\n").expect("got it");
        // Until it has run again, Ctrl-Z would stop it ahead of the command.
        eventually("fenced waits", || state_of(&fenced) == Some('S'));
    }
    terminal.send("\x04").expect("outer> ").send("echo status $?\n").expect("status 3");
}

#[test]
fn ctrl_z_does_nothing_where_no_shell_could_resume() {
    let world = World::new();
    let mut command = world.fenced();
    command.args(["-c", "sleep 0.3; echo ready; read line; echo got $line"]);
    let mut terminal = Terminal::start(command);
    terminal.expect("ready").send("\x1a").send("it\n").expect("got it");
    assert!(terminal.leader.0.status_in_time().success());
}

#[test]
fn an_interactive_shell_has_job_control_inside() {
    let world = World::new();
    world.write("job.sh", ECHOING_JOB);
    let mut terminal = Terminal::shell(&world);
    terminal.send("PS1=inner'> ' fenced bash --norc --noediting -i\n").expect("inner> ");
    terminal.send("sh job.sh\n").expect("ready").send("\x1a").expect("Stopped").expect("inner> ");
    terminal
        .send("fg\n")
        .expect("job.sh")
        .send("it\n")
        .expect("got it")
        .send("\x03")
        .expect("inner> ");
    terminal.send("exit 4\n");
    assert!(!terminal.read_until("outer> ").contains("fenced"));
    terminal.send("echo status $?\n").expect("status 4");
}

#[test]
fn an_editor_suspends_resumes_saves_and_is_not_garbled() {
    if lacks_program("vim") {
        return;
    }
    let world = World::new();
    world.write("notes", "first\n");
    let mut terminal = Terminal::shell(&world);
    terminal
        .send("fenced vim -u NONE -n notes\n")
        .expect("first")
        .send("\x1a")
        .expect("Stopped")
        .expect("outer> ");
    terminal.send("fg\n").expect("first").send("osecond\x1b:w ../api/new\r").expect("E212");
    // Past the moment at which a line-mode command would be told of the block.
    terminal.send("\r:sleep 6\r:wq\r");
    assert!(!terminal.read_until("fenced: blocked").contains("still running"));
    assert_eq!(world.read("notes"), "first\nsecond\n");
}

#[test]
fn new_terminals_work_and_the_users_others_are_outside() {
    let script = "import os, pty
master, slave = pty.openpty()
os.write(os.open(os.ttyname(slave), os.O_WRONLY | os.O_NOCTTY), b'x')
print(os.read(master, 1))";
    if lacks_program("python3") {
        return;
    }
    let world = World::new();
    world.supervised().arg("python3").line(script).succeeds_silently().prints("b'x'\n");
    let mut other = Terminal::shell(&world);
    other.send("tty > name\n");
    let name = world.await_line("name");
    world.supervised().line(&format!("echo fenced > {name}")).fails().says(&name);
    world.sh().line(&format!("echo bare > {name}")).exits(0);
    assert!(!other.read_until("bare").contains("fenced"));
}

#[cfg(target_os = "linux")]
#[test]
fn nothing_is_typed_into_the_terminal() {
    use crate::support::{is_root, lacks, probe};
    let legacy = std::fs::read_to_string("/proc/sys/dev/tty/legacy_tiocsti");
    if lacks("TIOCSTI", is_root() || !legacy.is_ok_and(|setting| setting == "0\n")) {
        return;
    }
    let world = World::new();
    let mut terminal = Terminal::shell(&world);
    // The kernel reads only the low half of the request.
    for request in [0x5412, 0x1_0000_5412_u64] {
        world.write(
            "type.sh",
            format!(
                "{}; echo errno $?",
                probe::words(&format!("{} 0 {request} w:10", libc::SYS_ioctl)).join(" ")
            ),
        );
        terminal.send("sh type.sh\n").expect("errno 0");
        terminal.send("fenced sh type.sh\n").expect("errno 1").expect("input into the terminal");
        terminal.send("fenced --kernel-only sh type.sh\n").expect("errno 1");
    }
}
