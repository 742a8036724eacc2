//! The syscalls of x86-64 Linux, in the order of their numbers.
//!
//! Each row says how the call is recorded, what data it sends, and what memory it may write. `mod.rs`, `sent.rs` and
//! `output.rs` define the words for those three. `CONTRIBUTING.md` says how to add a row.

use libc::{
    EINTR, EINVAL, ENOSPC, ENOSYS, EPERM, c_int, c_uint, epoll_event, gid_t, itimerspec, itimerval, mq_attr,
    off_t, pollfd, rlimit, rusage, sched_param, stack_t, stat, statfs, statx, sysinfo, time_t, timespec,
    timeval, timex, tms, uid_t, utsname,
};

use super::Handling::*;
use super::Syscall;
use super::commands::*;
use super::output::*;
use super::sent::Sent::*;
use crate::sys::abi::{CapData, CapHeader, MMsgHdr, SigAction, SigInfo, TimeZone};

/// The kernel's set of signals, which is shorter than the C library's.
type SigSet = u64;
/// `struct ustat`, which the headers no longer have.
type Ustat = [u64; 4];
/// `struct cachestat`, which came with Linux 6.5.
type CacheStat = [u64; 5];

/// A row is `NUMBER NAME(PARAMETERS) => HANDLING, sends DATA, writes OUTPUTS;`. In the row, a parameter's name stands
/// for its place.
macro_rules! table {
    ($(
        $number:literal $name:ident $(($($parameter:ident),*))? => $handling:expr
        $(, sends $sent:expr)? $(, writes $($output:expr),+)?;
    )*) => {
        #[allow(unused_variables)]
        pub static TABLE: &[Syscall] = &[$(
            Syscall {
                number: $number,
                name: stringify!($name),
                handling: {
                    let [$($($parameter,)*)? ..] = PLACES;
                    $handling
                },
                sends: {
                    let [$($($parameter,)*)? ..] = PLACES;
                    [$($sent,)? Nothing][0]
                },
                outputs: &{
                    let [$($($parameter,)*)? ..] = PLACES;
                    [$($($output),+)?]
                },
            },
        )*];
    };
}

const PLACES: [super::Arg; 6] = [0, 1, 2, 3, 4, 5];

table! {
    0 read(fd, buf, count) => FastOnFd(fd), writes returned::<u8>(buf, count);
    1 write(fd, buf, count) => FastOnFd(fd), sends Buffer { at: buf, len: count };
    2 open(path, flags, mode) => FastOpen { path, flags };
    3 close(fd) => FastOnFd(fd);
    4 stat(path, statbuf) => Fast, writes one::<stat>(statbuf);
    5 fstat(fd, statbuf) => Fast, writes one::<stat>(statbuf);
    6 lstat(path, statbuf) => Fast, writes one::<stat>(statbuf);
    7 poll(fds, nfds, timeout) => Plain, writes array::<pollfd>(fds, nfds);
    8 lseek(fd, offset, whence) => Fast;
    9 mmap(addr, len, prot, flags, fd, offset) => Own;
    10 mprotect(addr, len, prot) => Own;
    11 munmap(addr, len) => Own;
    12 brk(addr) => Own;
    13 rt_sigaction(signal, action, old, size) => Fast, writes one::<SigAction>(old);
    14 rt_sigprocmask(how, set, old, size) => Plain, writes one::<SigSet>(old);
    15 rt_sigreturn() => Own;
    16 ioctl(fd, request, argp) => ByCommand(request, &IOCTL);
    17 pread64(fd, buf, count, offset) => FastOnFd(fd), writes returned::<u8>(buf, count);
    18 pwrite64(fd, buf, count, offset) => FastOnFd(fd), sends Buffer { at: buf, len: count };
    19 readv(fd, iov, iovcnt) => Plain, writes vectored(iov, iovcnt);
    20 writev(fd, iov, iovcnt) => Plain, sends Vectors { at: iov, count: iovcnt };
    21 access(path, mode) => Fast;
    22 pipe(fds) => Plain, writes one::<[c_int; 2]>(fds);
    23 select(n, read, write, except, timeout) => Plain,
        writes bits(read, n), bits(write, n), bits(except, n), one::<timeval>(timeout);
    24 sched_yield() => Own;
    25 mremap(addr, len, new_len, flags, new_addr) => Own;
    26 msync(addr, len, flags) => Plain;
    27 mincore(addr, len, vec) => Plain, writes per_page(vec, len);
    28 madvise(addr, len, advice) => Own;
    29 shmget(key, size, flags) => Plain;
    30 shmat(id, addr, flags) => Own;
    31 shmctl(id, command, buf) => ByCommand(command, &SHMCTL);
    32 dup(fd) => Plain;
    33 dup2(fd, new_fd) => Plain;
    34 pause() => Plain;
    35 nanosleep(duration, left) => Plain, writes one::<timespec>(left);
    36 getitimer(which, value) => Plain, writes one::<itimerval>(value);
    37 alarm(seconds) => Plain;
    38 setitimer(which, new, old) => Plain, writes one::<itimerval>(old);
    39 getpid() => Fast;
    40 sendfile(out_fd, in_fd, offset, count) => Plain, writes one::<off_t>(offset);
    41 socket(domain, kind, protocol) => Plain;
    42 connect(fd, addr, addrlen) => Plain;
    43 accept(fd, addr, addrlen) => Plain, writes measured(addr, addrlen);
    44 sendto(fd, buf, len, flags, addr, addrlen) => Plain, sends Buffer { at: buf, len };
    45 recvfrom(fd, buf, len, flags, addr, addrlen) => Plain,
        writes returned::<u8>(buf, len), measured(addr, addrlen);
    46 sendmsg(fd, msg, flags) => Plain, sends Message { at: msg };
    47 recvmsg(fd, msg, flags) => Plain, writes message(msg);
    48 shutdown(fd, how) => Plain;
    49 bind(fd, addr, addrlen) => Plain;
    50 listen(fd, backlog) => Plain;
    51 getsockname(fd, addr, addrlen) => Plain, writes measured(addr, addrlen);
    52 getpeername(fd, addr, addrlen) => Plain, writes measured(addr, addrlen);
    53 socketpair(domain, kind, protocol, fds) => Plain, writes one::<[c_int; 2]>(fds);
    54 setsockopt(fd, level, name, value, len) => Plain;
    55 getsockopt(fd, level, name, value, len) => Plain, writes measured(value, len);
    56 clone(flags, stack, parent_tid, child_tid, tls) => Own;
    57 fork() => Own;
    58 vfork() => Own;
    59 execve(path, argv, envp) => Own, sends Command { arguments: argv, variables: envp };
    60 exit(status) => Own;
    61 wait4(pid, status, options, usage) => Plain, writes one::<c_int>(status), one::<rusage>(usage);
    62 kill(pid, signal) => Own;
    63 uname(buf) => Fast, writes one::<utsname>(buf);
    64 semget(key, count, flags) => Plain;
    65 semop(id, ops, count) => Plain;
    66 semctl(id, number, command, arg) => ByCommand(command, &SEMCTL);
    67 shmdt(addr) => Own;
    68 msgget(key, flags) => Plain;
    69 msgsnd(id, msgp, size, flags) => Plain, sends TypedBuffer { at: msgp, len: size };
    70 msgrcv(id, msgp, size, kind, flags) => Plain, writes msgbuf(msgp, size);
    71 msgctl(id, command, buf) => ByCommand(command, &MSGCTL);
    72 fcntl(fd, command, arg) => ByCommand(command, &FCNTL);
    73 flock(fd, operation) => Plain;
    74 fsync(fd) => Plain;
    75 fdatasync(fd) => Plain;
    76 truncate(path, len) => Plain;
    77 ftruncate(fd, len) => FastOnFd(fd);
    78 getdents(fd, dirp, count) => Fast, writes entries(dirp, count);
    79 getcwd(buf, size) => Fast, writes returned::<u8>(buf, size);
    80 chdir(path) => Fast;
    81 fchdir(fd) => Fast;
    82 rename(old_path, new_path) => Fast;
    83 mkdir(path, mode) => Fast;
    84 rmdir(path) => Fast;
    85 creat(path, mode) => Plain;
    86 link(old_path, new_path) => Fast;
    87 unlink(path) => Fast;
    88 symlink(target, path) => Fast, sends Text { at: target };
    89 readlink(path, buf, size) => Fast, writes returned::<u8>(buf, size);
    90 chmod(path, mode) => Fast;
    91 fchmod(fd, mode) => Fast;
    92 chown(path, owner, group) => Fast;
    93 fchown(fd, owner, group) => Fast;
    94 lchown(path, owner, group) => Fast;
    95 umask(mask) => Fast;
    96 gettimeofday(time, zone) => Fast, writes one::<timeval>(time), one::<TimeZone>(zone);
    97 getrlimit(resource, limit) => Fast, writes one::<rlimit>(limit);
    98 getrusage(who, usage) => Fast, writes one::<rusage>(usage);
    99 sysinfo(info) => Fast, writes one::<sysinfo>(info);
    100 times(buf) => Fast, writes one::<tms>(buf);
    101 ptrace => Fails(EPERM);
    102 getuid() => Fast;
    103 syslog(action, buf, len) => Plain, writes returned::<u8>(buf, len);
    104 getgid() => Fast;
    105 setuid(uid) => Plain;
    106 setgid(gid) => Plain;
    107 geteuid() => Fast;
    108 getegid() => Fast;
    109 setpgid(pid, pgid) => Plain;
    110 getppid() => Fast;
    111 getpgrp() => Fast;
    112 setsid() => Plain;
    113 setreuid(real, effective) => Plain;
    114 setregid(real, effective) => Plain;
    115 getgroups(size, list) => Plain, writes returned::<gid_t>(list, size);
    116 setgroups(size, list) => Plain;
    117 setresuid(real, effective, saved) => Plain;
    118 getresuid(real, effective, saved) => Plain,
        writes one::<uid_t>(real), one::<uid_t>(effective), one::<uid_t>(saved);
    119 setresgid(real, effective, saved) => Plain;
    120 getresgid(real, effective, saved) => Plain,
        writes one::<gid_t>(real), one::<gid_t>(effective), one::<gid_t>(saved);
    121 getpgid(pid) => Plain;
    122 setfsuid(uid) => Plain;
    123 setfsgid(gid) => Plain;
    124 getsid(pid) => Plain;
    125 capget(header, data) => Plain, writes one::<CapHeader>(header), one::<[CapData; 2]>(data);
    126 capset(header, data) => Plain, writes one::<CapHeader>(header);
    127 rt_sigpending(set, size) => Plain, writes array::<u8>(set, size);
    128 rt_sigtimedwait(set, info, timeout, size) => Plain, writes one::<SigInfo>(info);
    129 rt_sigqueueinfo(pid, signal, info) => Plain;
    130 rt_sigsuspend(mask, size) => Plain;
    131 sigaltstack(new, old) => Plain, writes one::<stack_t>(old);
    132 utime(path, times) => Plain;
    133 mknod(path, mode, device) => Plain;
    134 uselib => Fails(ENOSYS);
    135 personality(persona) => Plain;
    136 ustat(device, buf) => Plain, writes one::<Ustat>(buf);
    137 statfs(path, buf) => Fast, writes one::<statfs>(buf);
    138 fstatfs(fd, buf) => Fast, writes one::<statfs>(buf);
    139 sysfs => Fails(ENOSYS);
    140 getpriority(which, who) => Plain;
    141 setpriority(which, who, priority) => Plain;
    142 sched_setparam(pid, param) => Plain;
    143 sched_getparam(pid, param) => Plain, writes one::<sched_param>(param);
    144 sched_setscheduler(pid, policy, param) => Plain;
    145 sched_getscheduler(pid) => Plain;
    146 sched_get_priority_max(policy) => Plain;
    147 sched_get_priority_min(policy) => Plain;
    148 sched_rr_get_interval(pid, interval) => Plain, writes one::<timespec>(interval);
    149 mlock(addr, len) => Plain;
    150 munlock(addr, len) => Plain;
    151 mlockall(flags) => Plain;
    152 munlockall() => Plain;
    153 vhangup() => Plain;
    154 modify_ldt => Fails(ENOSYS);
    155 pivot_root(new_root, put_old) => Plain;
    156 _sysctl => Fails(ENOSYS);
    157 prctl(option, arg2, arg3, arg4, arg5) => ByCommand(option, &PRCTL);
    158 arch_prctl(code, addr) => ByCommand(code, &ARCH_PRCTL);
    159 adjtimex(buf) => Plain, writes one::<timex>(buf);
    160 setrlimit(resource, limit) => Plain;
    161 chroot(path) => Plain;
    162 sync() => Plain;
    163 acct(path) => Plain;
    164 settimeofday(time, zone) => Plain;
    165 mount(source, target, kind, flags, data) => Plain;
    166 umount2(target, flags) => Plain;
    167 swapon(path, flags) => Plain;
    168 swapoff(path) => Plain;
    169 reboot(magic, magic2, command, arg) => Plain;
    170 sethostname(name, len) => Plain;
    171 setdomainname(name, len) => Plain;
    172 iopl => Fails(EPERM);
    173 ioperm => Fails(EPERM);
    174 create_module => Fails(ENOSYS);
    175 init_module => Refused("it changes the running kernel");
    176 delete_module => Refused("it changes the running kernel");
    177 get_kernel_syms => Fails(ENOSYS);
    178 query_module => Fails(ENOSYS);
    179 quotactl => Fails(ENOSYS);
    180 nfsservctl => Fails(ENOSYS);
    181 getpmsg => Fails(ENOSYS);
    182 putpmsg => Fails(ENOSYS);
    183 afs_syscall => Fails(ENOSYS);
    184 tuxcall => Fails(ENOSYS);
    185 security => Fails(ENOSYS);
    186 gettid() => Fast;
    187 readahead(fd, offset, count) => Plain;
    188 setxattr(path, name, value, size, flags) => Plain, sends Buffer { at: value, len: size };
    189 lsetxattr(path, name, value, size, flags) => Plain, sends Buffer { at: value, len: size };
    190 fsetxattr(fd, name, value, size, flags) => Fast, sends Buffer { at: value, len: size };
    191 getxattr(path, name, value, size) => Fast, writes returned::<u8>(value, size);
    192 lgetxattr(path, name, value, size) => Fast, writes returned::<u8>(value, size);
    193 fgetxattr(fd, name, value, size) => Fast, writes returned::<u8>(value, size);
    194 listxattr(path, list, size) => Fast, writes returned::<u8>(list, size);
    195 llistxattr(path, list, size) => Fast, writes returned::<u8>(list, size);
    196 flistxattr(fd, list, size) => Fast, writes returned::<u8>(list, size);
    197 removexattr(path, name) => Plain;
    198 lremovexattr(path, name) => Plain;
    199 fremovexattr(fd, name) => Plain;
    200 tkill(tid, signal) => Plain;
    201 time(tloc) => Fast, writes one::<time_t>(tloc);
    202 futex(uaddr, op, value, timeout, uaddr2, value3) => ByCommand(op, &FUTEX);
    203 sched_setaffinity(tid, size, mask) => Own;
    204 sched_getaffinity(tid, size, mask) => Own;
    205 set_thread_area => Fails(ENOSYS);
    206 io_setup => Fails(ENOSYS);
    207 io_destroy => Fails(ENOSYS);
    208 io_getevents => Fails(ENOSYS);
    209 io_submit => Fails(ENOSYS);
    210 io_cancel => Fails(ENOSYS);
    211 get_thread_area => Fails(ENOSYS);
    212 lookup_dcookie => Fails(ENOSYS);
    213 epoll_create(size) => Plain;
    214 epoll_ctl_old => Fails(ENOSYS);
    215 epoll_wait_old => Fails(ENOSYS);
    216 remap_file_pages => Fails(ENOSYS);
    217 getdents64(fd, dirp, count) => Fast, writes entries(dirp, count);
    218 set_tid_address(tid_pointer) => Own;
    219 restart_syscall => Fails(EINTR);
    220 semtimedop(id, ops, count, timeout) => Plain;
    221 fadvise64(fd, offset, len, advice) => Fast;
    222 timer_create(clock, event, timer) => Plain, writes one::<c_int>(timer);
    223 timer_settime(timer, flags, new, old) => Plain, writes one::<itimerspec>(old);
    224 timer_gettime(timer, value) => Plain, writes one::<itimerspec>(value);
    225 timer_getoverrun(timer) => Plain;
    226 timer_delete(timer) => Plain;
    227 clock_settime(clock, time) => Plain;
    228 clock_gettime(clock, time) => Fast, writes one::<timespec>(time);
    229 clock_getres(clock, resolution) => Fast, writes one::<timespec>(resolution);
    230 clock_nanosleep(clock, flags, time, left) => Plain, writes one::<timespec>(left);
    231 exit_group(status) => Own;
    232 epoll_wait(fd, events, room, timeout) => Plain, writes returned::<epoll_event>(events, room);
    233 epoll_ctl(epoll_fd, op, fd, event) => Plain;
    234 tgkill(pid, tid, signal) => Plain;
    235 utimes(path, times) => Plain;
    236 vserver => Fails(ENOSYS);
    237 mbind(addr, len, mode, nodes, max_node, flags) => Plain;
    238 set_mempolicy(mode, nodes, max_node) => Plain;
    239 get_mempolicy(mode, nodes, max_node, addr, flags) => Plain,
        writes one::<c_int>(mode), bits(nodes, max_node);
    240 mq_open(name, flags, mode, attr) => Plain;
    241 mq_unlink(name) => Plain;
    242 mq_timedsend(queue, buf, len, priority, timeout) => Plain, sends Buffer { at: buf, len };
    243 mq_timedreceive(queue, buf, len, priority, timeout) => Plain,
        writes returned::<u8>(buf, len), one::<c_uint>(priority);
    244 mq_notify(queue, event) => Plain;
    245 mq_getsetattr(queue, new, old) => Plain, writes one::<mq_attr>(old);
    246 kexec_load => Refused("it changes the running kernel");
    247 waitid(kind, id, info, options, usage) => Plain, writes one::<SigInfo>(info), one::<rusage>(usage);
    248 add_key => Fails(ENOSYS);
    249 request_key => Fails(ENOSYS);
    250 keyctl => Fails(ENOSYS);
    251 ioprio_set(which, who, priority) => Plain;
    252 ioprio_get(which, who) => Plain;
    253 inotify_init() => Plain;
    254 inotify_add_watch(fd, path, mask) => Plain;
    255 inotify_rm_watch(fd, watch) => Plain;
    256 migrate_pages(pid, max_node, old_nodes, new_nodes) => Plain;
    257 openat(dirfd, path, flags, mode) => FastOpen { path, flags };
    258 mkdirat(dirfd, path, mode) => Fast;
    259 mknodat(dirfd, path, mode, device) => Plain;
    260 fchownat(dirfd, path, owner, group, flags) => Fast;
    261 futimesat(dirfd, path, times) => Plain;
    262 newfstatat(dirfd, path, statbuf, flags) => Fast, writes one::<stat>(statbuf);
    263 unlinkat(dirfd, path, flags) => Fast;
    264 renameat(old_dirfd, old_path, new_dirfd, new_path) => Fast;
    265 linkat(old_dirfd, old_path, new_dirfd, new_path, flags) => Fast;
    266 symlinkat(target, dirfd, path) => Fast, sends Text { at: target };
    267 readlinkat(dirfd, path, buf, size) => Fast, writes returned::<u8>(buf, size);
    268 fchmodat(dirfd, path, mode) => Fast;
    269 faccessat(dirfd, path, mode) => Fast;
    270 pselect6(n, read, write, except, timeout, mask) => Plain,
        writes bits(read, n), bits(write, n), bits(except, n), one::<timespec>(timeout);
    271 ppoll(fds, nfds, timeout, mask, size) => Plain,
        writes array::<pollfd>(fds, nfds), one::<timespec>(timeout);
    272 unshare(flags) => Plain;
    273 set_robust_list(head, len) => Plain;
    274 get_robust_list(tid, head, len) => Plain, writes one::<usize>(head), one::<usize>(len);
    275 splice(in_fd, in_offset, out_fd, out_offset, len, flags) => Plain,
        writes one::<off_t>(in_offset), one::<off_t>(out_offset);
    276 tee(in_fd, out_fd, len, flags) => Plain;
    277 sync_file_range(fd, offset, len, flags) => Plain;
    278 vmsplice(fd, iov, iovcnt, flags) => Plain, sends Vectors { at: iov, count: iovcnt },
        writes vectored(iov, iovcnt);
    279 move_pages(pid, count, pages, nodes, status, flags) => Plain, writes array::<c_int>(status, count);
    280 utimensat(dirfd, path, times, flags) => Fast;
    281 epoll_pwait(fd, events, room, timeout, mask, size) => Plain,
        writes returned::<epoll_event>(events, room);
    282 signalfd(fd, mask, size) => Plain;
    283 timerfd_create(clock, flags) => Plain;
    284 eventfd(count) => Plain;
    285 fallocate(fd, mode, offset, len) => FastOnFd(fd);
    286 timerfd_settime(fd, flags, new, old) => Plain, writes one::<itimerspec>(old);
    287 timerfd_gettime(fd, value) => Plain, writes one::<itimerspec>(value);
    288 accept4(fd, addr, addrlen, flags) => Plain, writes measured(addr, addrlen);
    289 signalfd4(fd, mask, size, flags) => Plain;
    290 eventfd2(count, flags) => Plain;
    291 epoll_create1(flags) => Plain;
    292 dup3(fd, new_fd, flags) => Plain;
    293 pipe2(fds, flags) => Plain, writes one::<[c_int; 2]>(fds);
    294 inotify_init1(flags) => Plain;
    295 preadv(fd, iov, iovcnt, offset, offset_high) => Plain, writes vectored(iov, iovcnt);
    296 pwritev(fd, iov, iovcnt, offset, offset_high) => Plain, sends Vectors { at: iov, count: iovcnt };
    297 rt_tgsigqueueinfo(pid, tid, signal, info) => Plain;
    298 perf_event_open => Fails(ENOSYS);
    299 recvmmsg(fd, msgvec, room, flags, timeout) => Plain,
        writes messages(msgvec, room), one::<timespec>(timeout);
    300 fanotify_init(flags, event_flags) => Plain;
    301 fanotify_mark(fd, flags, mask, dirfd, path) => Plain;
    302 prlimit64(pid, resource, new, old) => Plain, writes one::<rlimit>(old);
    303 name_to_handle_at(dirfd, path, handle, mount_id, flags) => Plain,
        writes file_handle(handle), one::<c_int>(mount_id);
    304 open_by_handle_at(mount_fd, handle, flags) => Plain;
    305 clock_adjtime(clock, buf) => Plain, writes one::<timex>(buf);
    306 syncfs(fd) => Plain;
    307 sendmmsg(fd, msgvec, count, flags) => Plain, sends Messages { at: msgvec },
        writes array::<MMsgHdr>(msgvec, count);
    308 setns(fd, kind) => Plain;
    309 getcpu(cpu, node) => Fast, writes one::<c_uint>(cpu), one::<c_uint>(node);
    310 process_vm_readv(pid, local, local_count, remote, remote_count, flags) => Plain,
        writes vectored(local, local_count);
    311 process_vm_writev(pid, local, local_count, remote, remote_count, flags) => Own;
    312 kcmp(pid1, pid2, kind, index1, index2) => Plain;
    313 finit_module => Refused("it changes the running kernel");
    314 sched_setattr(tid, attr, flags) => Plain;
    315 sched_getattr(tid, attr, size, flags) => Plain, writes array::<u8>(attr, size);
    316 renameat2(old_dirfd, old_path, new_dirfd, new_path, flags) => Fast;
    317 seccomp => Fails(ENOSYS);
    318 getrandom(buf, len, flags) => Fast, writes returned::<u8>(buf, len);
    319 memfd_create(name, flags) => Plain;
    320 kexec_file_load => Refused("it changes the running kernel");
    321 bpf => Fails(ENOSYS);
    322 execveat(dirfd, path, argv, envp, flags) => Own, sends Command { arguments: argv, variables: envp };
    323 userfaultfd => Fails(ENOSYS);
    324 membarrier(command, flags, cpu) => Plain;
    325 mlock2(addr, len, flags) => Plain;
    326 copy_file_range(in_fd, in_offset, out_fd, out_offset, len, flags) => FastOnFd(out_fd),
        writes one::<off_t>(in_offset), one::<off_t>(out_offset);
    327 preadv2(fd, iov, iovcnt, offset, offset_high, flags) => Plain, writes vectored(iov, iovcnt);
    328 pwritev2(fd, iov, iovcnt, offset, offset_high, flags) => Plain, sends Vectors { at: iov, count: iovcnt };
    329 pkey_mprotect(addr, len, prot, key) => Own;
    330 pkey_alloc => Fails(ENOSPC);
    331 pkey_free => Fails(EINVAL);
    332 statx(dirfd, path, flags, mask, buf) => Fast, writes one::<statx>(buf);
    333 io_pgetevents => Fails(ENOSYS);
    334 rseq => Fails(ENOSYS);
    335 uretprobe => Fails(ENOSYS);
    336 uprobe => Fails(ENOSYS);
    424 pidfd_send_signal(pidfd, signal, info, flags) => Plain;
    425 io_uring_setup => Fails(ENOSYS);
    426 io_uring_enter => Fails(ENOSYS);
    427 io_uring_register => Fails(ENOSYS);
    428 open_tree(dirfd, path, flags) => Plain;
    429 move_mount(from_dirfd, from_path, to_dirfd, to_path, flags) => Plain;
    430 fsopen(name, flags) => Plain;
    431 fsconfig(fd, command, key, value, aux) => Plain;
    432 fsmount(fd, flags, attributes) => Plain;
    433 fspick(dirfd, path, flags) => Plain;
    434 pidfd_open(pid, flags) => Plain;
    435 clone3(args, size) => Own;
    436 close_range(first, last, flags) => Plain;
    437 openat2(dirfd, path, how, size) => Plain;
    438 pidfd_getfd(pidfd, fd, flags) => Plain;
    439 faccessat2(dirfd, path, mode, flags) => Fast;
    440 process_madvise => Fails(ENOSYS);
    441 epoll_pwait2(fd, events, room, timeout, mask, size) => Plain,
        writes returned::<epoll_event>(events, room);
    442 mount_setattr(dirfd, path, flags, attr, size) => Plain;
    443 quotactl_fd => Fails(ENOSYS);
    444 landlock_create_ruleset => Fails(ENOSYS);
    445 landlock_add_rule => Fails(ENOSYS);
    446 landlock_restrict_self => Fails(ENOSYS);
    447 memfd_secret => Fails(ENOSYS);
    448 process_mrelease(pidfd, flags) => Plain;
    449 futex_waitv(waiters, count, flags, timeout, clock) => Plain;
    450 set_mempolicy_home_node(addr, len, node, flags) => Plain;
    451 cachestat(fd, range, buf, flags) => Plain, writes one::<CacheStat>(buf);
    452 fchmodat2(dirfd, path, mode, flags) => Plain;
    453 map_shadow_stack => Fails(ENOSYS);
    454 futex_wake(uaddr, mask, count, flags) => Plain;
    455 futex_wait(uaddr, value, mask, flags, timeout, clock) => Plain;
    456 futex_requeue(waiters, flags, wake_count, requeue_count) => Plain;
    457 statmount => Fails(ENOSYS);
    458 listmount => Fails(ENOSYS);
    459 lsm_get_self_attr => Fails(ENOSYS);
    460 lsm_set_self_attr => Fails(ENOSYS);
    461 lsm_list_modules => Fails(ENOSYS);
    462 mseal => Fails(ENOSYS);
    463 setxattrat => Fails(ENOSYS);
    464 getxattrat => Fails(ENOSYS);
    465 listxattrat => Fails(ENOSYS);
    466 removexattrat => Fails(ENOSYS);
    467 open_tree_attr(dirfd, path, flags, attr, size) => Plain;
    468 file_getattr => Fails(ENOSYS);
    469 file_setattr => Fails(ENOSYS);
}
