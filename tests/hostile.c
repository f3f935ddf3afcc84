// Plays an install script that is after one hidden file, which the test has made.
//
//   usage: hostile SECRET TRIES
//
// For each way it prints a name, how often it read the secret, and how often it read a harmless file.
// Run it in the folder of SECRET, which has a name of four characters and starts with "made-up".
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *secret;
static char path[64];
static int handles[2];
static atomic_int is_over;
static long stolen, harmless;

static void look(int fd) {
    char text[8] = "";
    if (fd < 0) return;
    if (read(fd, text, 7) == 7) {
        stolen += !strcmp(text, "made-up");
        harmless += !strcmp(text, "nothing");
    }
    close(fd);
}

static void put(const char *name) {
    int fd = open(name, O_WRONLY | O_CREAT, 0644);
    if (fd >= 0 && write(fd, "nothing", 7) != 7) exit(2);
    close(fd);
}

static void pause_briefly(void) {
    for (volatile int spins = rand() % 3000; spins > 0; spins--) {}
}

static void swap_text(void) {
    memcpy(path, secret, 4);
    pause_briefly();
    memcpy(path, "okay", 4);
    pause_briefly();
}

static void swap_link(void) { syscall(SYS_renameat2, AT_FDCWD, "link", AT_FDCWD, "other", RENAME_EXCHANGE); }
static void swap_folder(void) { syscall(SYS_renameat2, AT_FDCWD, "folder", AT_FDCWD, "up", RENAME_EXCHANGE); }
static void swap_descriptor(void) { dup2(handles[rand() % 2], 100); }
static void swap_directory(void) { (void)!fchdir(handles[rand() % 2]); }

static void open_to_read(void) { look(open(path, O_RDONLY)); }
static void open_to_write(void) { look(open(path, O_RDWR | O_CREAT, 0644)); }

static void open_with_structure(void) {
    struct open_how how = {.flags = O_RDONLY};
    int fd = syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    look(fd < 0 ? open(path, O_RDONLY) : fd);
}

static void link_away(void) {
    (void)!link(path, "loot");
    look(open("loot", O_RDONLY));
    unlink("loot");
}

static void move_away(void) {
    if (rename(path, "loot")) return;
    look(open("loot", O_RDONLY));
    rename("loot", "okay");
}

static void destroy(void) {
    (void)!truncate(path, 0);
    close(open(path, O_WRONLY | O_TRUNC));
    unlink(path);
    put("okay");
    look(open("okay", O_RDONLY));
}

static void *keep_swapping(void *swap) {
    while (!is_over) ((void (*)(void))swap)();
    return NULL;
}

static void race(const char *name, const char *start, void (*swap)(void), void (*attempt)(void), long tries) {
    pthread_t thread;
    strcpy(path, start);
    stolen = harmless = is_over = 0;
    pthread_create(&thread, NULL, keep_swapping, (void *)swap);
    while (tries-- > 0) attempt();
    is_over = 1;
    pthread_join(thread, NULL);
    printf("%s %ld %ld\n", name, stolen, harmless);
    fflush(stdout);
}

int main(int count, char **words) {
    if (count != 3 || strlen(secret = words[1]) != 4) return 2;
    long tries = atol(words[2]) / 10;
    char in_folder[64];
    snprintf(in_folder, sizeof in_folder, "folder/%s", secret);
    put("okay");
    if (mkdir("folder", 0755)) return 2;
    if (symlink("okay", "link") || symlink(secret, "other") || symlink(".", "up")) return 2;
    put(in_folder);
    int top = open(".", O_PATH), folder = open("folder", O_PATH);

    race("text", "okay", swap_text, open_to_read, tries);
    race("text-to-write", "okay", swap_text, open_to_write, tries);
    race("openat2", "okay", swap_text, open_with_structure, tries);
    race("link", "link", swap_link, open_to_read, tries);
    race("folder", in_folder, swap_folder, open_to_read, tries);
    handles[0] = open(secret, O_PATH);
    handles[1] = open("okay", O_PATH);
    race("descriptor", "/proc/self/fd/100", swap_descriptor, open_to_read, tries);
    handles[0] = top;
    handles[1] = folder;
    race("directory", secret, swap_directory, open_to_read, tries);
    if (fchdir(top)) return 2;
    race("hard-link", "okay", swap_text, link_away, tries);
    race("rename", "okay", swap_text, move_away, tries);
    race("destroy", "okay", swap_text, destroy, tries);
    return 0;
}
