// Makes a random sequence of mapping calls, from the seed in its argument, and prints what each leaves in memory.
#include "programs/test.h"
#include <sys/shm.h>

enum { PAGE = 4096, ARENA_PAGES = 24, FILE_PAGES = 12, FILES = 3, STEPS = 120, MOST_PAGES = 6 };
enum { LAST_ADVICE = 25 };
static char *const arena = (char *)0x100000000000;
static const char *const names[FILES] = {"a", "b", "c"};
static int segment;
static uint64_t state;
static sigjmp_buf back;
static const char *what;

static unsigned below(unsigned limit) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % limit;
}

static void on_fault(int number, siginfo_t *info, void *context) { siglongjmp(back, number); }

static int any_protection(void) {
    static const int all[] = {PROT_NONE, PROT_READ, PROT_READ, PROT_READ | PROT_EXEC, 3, 3, 3, 3, 3, 3};
    return all[below(sizeof all / sizeof *all)];
}

static char *any_page(void) { return arena + below(ARENA_PAGES - MOST_PAGES) * PAGE; }
static size_t any_length(void) { return (1 + below(MOST_PAGES)) * PAGE; }
static long failed(void *result) { return result == MAP_FAILED ? -1 : 0; }

// Two characters a page: the signal that a load from it raises, or else a digest of it.
static void show(void) {
    char line[2 * ARENA_PAGES + 1];
    for (volatile int page = 0; page < ARENA_PAGES; page++) {
        // Unlike a load, this fails without a signal, which is much quicker under a debugger.
        if (access(arena + page * PAGE, F_OK) && errno == EFAULT) {
            sprintf(line + 2 * page, "--");
            continue;
        }
        unsigned digest = 0;
        for (int at = 0; at < PAGE; at += 512) digest = digest * 31 + ((volatile unsigned char *)arena)[page * PAGE + at];
        sprintf(line + 2 * page, "%02x", digest % 251);
    }
    say("%s", line);
}

static long map_file(char *at, size_t len) {
    int file = open(names[below(FILES)], below(2) ? O_RDWR : O_RDONLY);
    int flags = MAP_FIXED | (below(2) ? MAP_SHARED : MAP_PRIVATE) | (below(8) ? 0 : MAP_POPULATE);
    int prot = any_protection();
    off_t offset = below(FILE_PAGES - 2) * PAGE;
    long result = 0;
    // Neighbouring pieces of one file are merged by the kernel.
    size_t piece = below(2) ? PAGE : len;
    for (size_t done = 0; done < len; done += piece) result |= failed(mmap(at + done, piece, prot, flags, file, offset + done));
    close(file);
    return result;
}

static long change_file(void) {
    char bytes[2 * PAGE];
    const char *name = names[below(FILES)];
    off_t offset = below(FILE_PAGES) * PAGE;
    int how = below(8);
    if (how == 0) return truncate(name, offset);
    int file = open(name, O_WRONLY | (how == 1 && !below(3) ? O_TRUNC : 0));
    memset(bytes, 1 + below(255), sizeof bytes);
    long result = how == 2   ? ftruncate(file, offset)
                  : how == 3 ? fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, PAGE)
                             : pwrite(file, bytes, sizeof bytes, offset);
    close(file);
    return result;
}

static long remap(char *at, size_t len) {
    size_t new_len = below(3) ? any_length() : len;
    char *to = any_page();
    switch (below(5)) {
    case 0: return failed(mremap(at, len, new_len, 0));
    case 1: return failed(mremap(at, len, len, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, to));
    case 2: return failed(mremap(at, below(2) ? PAGE : 0, new_len, MREMAP_MAYMOVE | MREMAP_FIXED, to));
    default: return failed(mremap(at, len, new_len, MREMAP_MAYMOVE | MREMAP_FIXED, to));
    }
}

static void store(char *at, size_t len, int place, char value) {
    for (volatile size_t done = 0; done < len; done += PAGE)
        if (!sigsetjmp(back, 1)) ((volatile char *)at)[done + place] = value;
}

static long advise(char *at, size_t len) {
    static const int changing[] = {MADV_DONTNEED, MADV_REMOVE, MADV_WIPEONFORK, MADV_DONTFORK, MADV_FREE};
    int advice = below(2) ? (int)below(LAST_ADVICE + 1) : changing[below(sizeof changing / sizeof *changing)];
    long result = madvise(at, len, advice);
    // Freed pages may or may not keep their contents.
    if (advice == MADV_FREE) madvise(at, len, MADV_DONTNEED);
    // These depend on how much memory the machine has to spare.
    return advice == LAST_ADVICE || advice == MADV_FREE ? 0 : result;
}

static long in_child(void) {
    pid_t child = fork();
    char *at = any_page();
    int value = below(256);
    if (!child) show(), store(at, 2 * PAGE, 0, value), _exit(0);
    return status_of(child);
}

static long step(void) {
    char *at = any_page();
    size_t len = any_length();
    int anonymous = MAP_FIXED | MAP_ANONYMOUS | (below(3) ? MAP_PRIVATE : MAP_SHARED);
    switch (below(20)) {
    case 0 ... 1: return what = "mmap", failed(mmap(at, len, any_protection(), anonymous, -1, 0));
    case 2 ... 4: return what = "mmap file", map_file(at, len);
    case 5: return what = "munmap", munmap(at, below(2) ? PAGE : len);
    case 6: return what = "mprotect", mprotect(at, len, any_protection());
    case 7 ... 9: return what = "mremap", remap(at, len);
    case 10 ... 12: return what = "madvise", advise(at, len);
    case 13: return what = "lock", below(3) ? mlock(at, PAGE) : munlock(at, len);
    case 14: return what = "change file", change_file();
    case 15: return what = "fork", in_child();
    case 16: return what = "segment", below(2) ? failed(shmat(segment, at, SHM_REMAP)) : shmdt(at);
    default: {
        int place = below(8) * 512;
        store(at, len, place, 1 + below(255));
        return what = "store", 0;
    }
    }
}

int main(int argc, char **argv) {
    state = atoi(argv[1]);
    handle(SIGSEGV, on_fault, 0), handle(SIGBUS, on_fault, 0);
    for (int number = 0; number < FILES; number++) {
        int file = open(names[number], O_WRONLY | O_CREAT | O_TRUNC, 0600);
        for (int page = 0; page < FILE_PAGES; page++) {
            char bytes[PAGE];
            assert(write(file, memset(bytes, 1 + below(255), PAGE), PAGE) == PAGE);
        }
        close(file);
    }
    // The segment goes with the process.
    segment = shmget(IPC_PRIVATE, 3 * PAGE, 0600);
    assert(shmat(segment, 0, 0) != MAP_FAILED && !shmctl(segment, IPC_RMID, 0));
    for (int done = 0; done < STEPS; done++) {
        long result = step();
        printf("%3d %-11s %2d ", done, what, result < 0 ? errno : 0);
        fflush(stdout);
        show();
    }
}
