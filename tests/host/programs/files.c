// Files, folders, terminals, and the ways to write to the output.
// flags: -static
#include "test.h"
#include <dirent.h>
#include <sys/inotify.h>
#include <sys/sendfile.h>
#include <sys/statfs.h>
#include <termios.h>

int main(void) {
    char text[256] = "";
    int watcher = inotify_init();
    assert(!mkdir("folder", 0700) && inotify_add_watch(watcher, "folder", IN_CREATE) > 0);
    int file = open("folder/file", O_CREAT | O_RDWR, 0600);
    assert(write(file, "contents\n", 9) == 9 && !symlink("file", "folder/link"));
    assert(read(watcher, text, sizeof text) > 0);
    say("%s", ((struct inotify_event *)text)->name);
    say("%.*s", (int)readlink("folder/link", text, sizeof text), text);
    struct dirent **entries;
    for (int i = 0, count = scandir("folder", &entries, 0, alphasort); i < count; i++) say("%s", entries[i]->d_name);
    struct { struct stat stat; struct statx statx; struct statfs statfs; struct flock lock; } about = {0};
    assert(!fstat(file, &about.stat) && !statx(file, "", AT_EMPTY_PATH, STATX_ALL, &about.statx) && !fstatfs(file, &about.statfs));
    assert(!fcntl(file, F_GETLK, &about.lock) && getcwd(text, sizeof text));
    WITNESS(about), WITNESS(text);
    say("%ld %d", syscall(SYS_read, file, 8, 1), stat("missing", &about.stat));

    int copy = open("folder/copy", O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    off_t from = 1, to = 2;
    long copied = copy_file_range(file, &from, copy, &to, 4, 0), rest = copy_file_range(file, 0, copy, 0, 4, 0);
    say("%ld %ld %ld %ld %d %o %d", copied, rest, from, to, fcntl(copy, F_GETFD), fcntl(copy, F_GETFL), isatty(copy));
    assert(!fcntl(copy, F_SETFD, 0) && !fcntl(copy, F_GETFD) && !ioctl(copy, FIOCLEX) && fcntl(copy, F_GETFD));

    off_t offset = 3;
    assert(sendfile(1, file, &offset, 100) == 6 && offset == 9);
    struct iovec parts[2] = {{"two ", 4}, {"parts\n", 6}};
    assert(writev(dup(1), parts, 2) == 10);
    int saved = dup(1);
    dup2(file, 1), say("hidden"), dup2(saved, 1), dup2(saved, file);
    dprintf(file, "through a copy\n");

    int master = posix_openpt(O_RDWR);
    assert(!grantpt(master) && !unlockpt(master));
    int terminal = open(ptsname(master), O_RDWR | O_NOCTTY);
    struct termios modes;
    struct winsize size = {24, 81}, seen;
    assert(!tcgetattr(terminal, &modes) && !ioctl(master, TIOCSWINSZ, &size) && !ioctl(terminal, TIOCGWINSZ, &seen));
    assert(write(master, "typed\n", 6) == 6);
    say("%.*s%d %x", (int)read(terminal, text, sizeof text), text, seen.ws_col, modes.c_lflag);
}
