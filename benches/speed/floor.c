// The least that any supervisor costs: it lets each change to a file continue, and does nothing else.

#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SET_FLAGS _IOW('!', 4, __u64)
#define SYNC_WAKE_UP 1
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define NOTIFY(call) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), RETURN(SECCOMP_RET_USER_NOTIF)

static void exit_like_child(int signal) {
    int status = signal;
    wait(&status);
    _exit(status != 0);
}

int main(int count, char **words) {
    struct sock_filter steps[] = {
        LOAD(nr),
        NOTIFY(mkdirat), NOTIFY(unlinkat), NOTIFY(renameat2), NOTIFY(utimensat), NOTIFY(fchmod), NOTIFY(fchmodat),
#ifdef SYS_unlink
        NOTIFY(mkdir), NOTIFY(unlink), NOTIFY(rmdir), NOTIFY(rename),
#endif
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_openat, 0, 3),
        LOAD(args[2]),
        BPF_JUMP(BPF_JMP | BPF_JSET, O_WRONLY | O_RDWR | O_CREAT | O_TRUNC, 0, 1),
        RETURN(SECCOMP_RET_USER_NOTIF),
        RETURN(SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    // The supervisor has the filter too, and makes none of those calls.
    int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    if (listener < 0 || count < 2) return 125;
    ioctl(listener, SET_FLAGS, SYNC_WAKE_UP);
    signal(SIGCHLD, exit_like_child);
    if (vfork() == 0) {
        execvp(words[1], words + 1);
        _exit(127);
    }
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
        struct seccomp_notif_resp answer = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
}
