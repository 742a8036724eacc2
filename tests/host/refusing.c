// Runs a command where the kernel refuses one thing, as a container's does: refusing WHAT COMMAND...
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// A call fails if its argument has one of `bits`, or always if there are none.
static const struct refusal {
    const char *name;
    unsigned call, argument, bits, error;
} refusals[] = {
    {"spec-allow", SYS_seccomp, 1, SECCOMP_FILTER_FLAG_SPEC_ALLOW, EINVAL},
    {"personality", SYS_personality, 0, ADDR_NO_RANDOMIZE, EPERM},
    {"ptrace", SYS_ptrace, 0, 0, EPERM},
    {"seccomp", SYS_seccomp, 0, 0, ENOSYS},
    {"memfd_create", SYS_memfd_create, 0, 0, EPERM},
};

static int refuse(const struct refusal *it) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, it->call, it->bits ? 0 : 2, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * it->argument),
        BPF_JUMP(BPF_JMP | BPF_JSET, it->bits, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | it->error),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof code / sizeof *code, code};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

int main(int argc, char **argv) {
    for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
        if (argc > 2 && !strcmp(argv[1], refusals[i].name) && !refuse(&refusals[i])) execvp(argv[2], argv + 2);
    }
    perror("refusing");
    return 99;
}
