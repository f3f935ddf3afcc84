// Runaways for tests/runaways.py. Each also stops by itself, at BOUND, and after 20 seconds.
// usage: runaway memory|memory8|hold|chain|tree|big|small BOUND
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1L << 20)

static void take(long mebibytes) {
    for (long taken = 0; taken < mebibytes; taken += 4) {
        mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    }
}

// Returns in the child as 0. A fork that fails is tried again, as a shell does.
static pid_t fork_until_it_works(void) {
    pid_t child;
    while ((child = fork()) < 0) usleep(20000);
    if (child == 0) alarm(20);
    return child;
}

int main(int count, char **words) {
    if (count != 3) return 2;
    const char *kind = words[1];
    long bound = atol(words[2]);
    static char block[MIB];
    memset(block, 'x', sizeof block);
    alarm(20);
    if (!strcmp(kind, "memory") || !strcmp(kind, "hold")) {
        take(bound);
    } else if (!strcmp(kind, "memory8")) {
        for (int round = 0; round < 3; round++) fork_until_it_works();
        take(bound / 8);
    } else if (!strcmp(kind, "chain")) {
        while (bound-- > 0 && fork_until_it_works() == 0) {}
    } else if (!strcmp(kind, "tree")) {
        for (; bound > 1; bound /= 2) fork_until_it_works();
    } else if (!strcmp(kind, "big")) {
        int file = open("log", O_WRONLY | O_CREAT, 0644);
        while (bound-- > 0 && write(file, block, MIB) > 0) {}
        // A large write that fails can leave room for small ones, so a log goes on trying.
        for (int line = 0; bound > 0 && line < 2000; line++) {
            if (write(file, block, 4096) < 0) usleep(500);
        }
    } else if (!strcmp(kind, "small")) {
        mkdir("many", 0755);
        for (long number = 0; number < bound * 128; number++) {
            char name[32];
            snprintf(name, sizeof name, "many/%ld", number);
            int file = open(name, O_WRONLY | O_CREAT, 0644);
            if (file < 0 || write(file, block, 8192) < 0) break;
            close(file);
        }
    }
    sleep(1);
    while (wait(NULL) > 0) {}
    return 0;
}
