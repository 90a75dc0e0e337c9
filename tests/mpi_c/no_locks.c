/* Preloaded, makes every file system look like one without locks. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

int fcntl(int descriptor, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (command != F_OFD_SETLK && command != F_OFD_GETLK) return syscall(SYS_fcntl, descriptor, command, argument);
    errno = ENOLCK;
    return -1;
}
