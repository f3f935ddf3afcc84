// Mounts a folder so that names are compared without case, as on a Mac: SOURCE MOUNT-POINT.

#define _GNU_SOURCE
#define FUSE_USE_VERSION 31
#include <dirent.h>
#include <errno.h>
#include <fuse.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define REAL(path) real((char[PATH_MAX + NAME_MAX]){0}, path)
#define RESULT(call) ((call) < 0 ? -errno : 0)

typedef struct fuse_file_info Handle;
static const char *source;

// Each name becomes the one in its folder that equals it but for case, if there is one.
static char *real(char *found, const char *path) {
    struct stat status;
    snprintf(found, PATH_MAX, "%s%s", source, path);
    if (lstat(found, &status) == 0) return found;
    for (char *slash = found + strlen(source); *slash;) {
        char *end = strchrnul(slash + 1, '/'), after = *end;
        *end = 0;
        if (lstat(found, &status) != 0) {
            *slash = 0;
            DIR *folder = opendir(found);
            *slash = '/';
            for (struct dirent *entry; folder && (entry = readdir(folder));) {
                if (strcasecmp(entry->d_name, slash + 1) == 0) memcpy(slash + 1, entry->d_name, end - slash - 1);
            }
            if (folder) closedir(folder);
        }
        *end = after;
        slash = end;
    }
    return found;
}

static void *on_init(struct fuse_conn_info *, struct fuse_config *config) {
    config->use_ino = config->hard_remove = 1;
    config->entry_timeout = config->attr_timeout = 0;
    return NULL;
}

static int on_getattr(const char *path, struct stat *status, Handle *file) {
    return RESULT(file ? fstat(file->fh, status) : lstat(REAL(path), status));
}

// The name that is replaced takes the new spelling.
static int on_rename(const char *old, const char *new, unsigned flags) {
    char *to = REAL(new), spelled[PATH_MAX + NAME_MAX];
    snprintf(spelled, sizeof spelled, "%.*s%s", (int)(strrchr(to, '/') - to), to, strrchr(new, '/'));
    return RESULT(renameat2(AT_FDCWD, REAL(old), AT_FDCWD, to, flags) < 0 ? -1 : rename(to, spelled));
}

static int on_readdir(const char *path, void *list, fuse_fill_dir_t add, off_t, Handle *, enum fuse_readdir_flags) {
    DIR *folder = opendir(REAL(path));
    if (!folder) return -errno;
    for (struct dirent *entry; (entry = readdir(folder));) {
        add(list, entry->d_name, &(struct stat){.st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type)}, 0, 0);
    }
    return closedir(folder);
}

static int on_create(const char *path, mode_t mode, Handle *file) {
    int opened = open(REAL(path), file->flags & ~O_APPEND, mode);
    file->fh = opened;
    return RESULT(opened);
}

static int on_readlink(const char *path, char *target, size_t room) {
    memset(target, 0, room);
    return RESULT(readlink(REAL(path), target, room - 1));
}

static int counted(ssize_t bytes) { return bytes < 0 ? -errno : bytes; }
static int on_open(const char *path, Handle *file) { return on_create(path, 0, file); }
static int on_read(const char *, char *to, size_t size, off_t at, Handle *file) { return counted(pread(file->fh, to, size, at)); }
static int on_write(const char *, const char *from, size_t size, off_t at, Handle *file) { return counted(pwrite(file->fh, from, size, at)); }
static int on_release(const char *, Handle *file) { return close(file->fh); }
static int on_statfs(const char *, struct statvfs *status) { return RESULT(statvfs(source, status)); }
static int on_mkdir(const char *path, mode_t mode) { return RESULT(mkdir(REAL(path), mode)); }
static int on_mknod(const char *path, mode_t mode, dev_t device) { return RESULT(mknod(REAL(path), mode, device)); }
static int on_unlink(const char *path) { return RESULT(unlink(REAL(path))); }
static int on_rmdir(const char *path) { return RESULT(rmdir(REAL(path))); }
static int on_symlink(const char *target, const char *path) { return RESULT(symlink(target, REAL(path))); }
static int on_link(const char *old, const char *new) { return RESULT(link(REAL(old), REAL(new))); }
static int on_chmod(const char *path, mode_t mode, Handle *) { return RESULT(chmod(REAL(path), mode)); }
static int on_chown(const char *path, uid_t user, gid_t group, Handle *) { return RESULT(lchown(REAL(path), user, group)); }
static int on_truncate(const char *path, off_t size, Handle *file) { return RESULT(file ? ftruncate(file->fh, size) : truncate(REAL(path), size)); }
static int on_utimens(const char *path, const struct timespec times[2], Handle *) { return RESULT(utimensat(AT_FDCWD, REAL(path), times, AT_SYMLINK_NOFOLLOW)); }

int main(int count, char **words) {
    const struct fuse_operations operations = {
        .init = on_init, .getattr = on_getattr, .rename = on_rename, .readdir = on_readdir, .create = on_create,
        .readlink = on_readlink, .open = on_open, .read = on_read, .write = on_write, .release = on_release,
        .statfs = on_statfs, .mkdir = on_mkdir, .mknod = on_mknod, .unlink = on_unlink, .rmdir = on_rmdir,
        .symlink = on_symlink, .link = on_link, .chmod = on_chmod, .chown = on_chown, .truncate = on_truncate,
        .utimens = on_utimens,
    };
    if (count != 3) return 2;
    source = words[1];
    umask(0);
    return fuse_main(3, ((char *[]){words[0], "-f", words[2]}), &operations, NULL);
}
