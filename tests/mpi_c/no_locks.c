/* Preloaded, makes every file system look like one without locks. A wrapper of fcntl would miss Stillpoint's own calls. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP(value, if_equal, otherwise) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, if_equal, otherwise)

__attribute__((constructor)) static void refuse_locks(void) {
    struct sock_filter steps[] = {
        LOAD(nr),
        SKIP(SYS_fcntl, 0, 4),
        LOAD(args[1]),
        SKIP(F_OFD_SETLK, 1, 0),
        SKIP(F_OFD_GETLK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOLCK),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    /* The launcher's is inherited, and one that a rank added would be refused. */
    if (syscall(SYS_fcntl, -1, F_OFD_GETLK, NULL) < 0 && errno == ENOLCK) return;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) abort();
}
