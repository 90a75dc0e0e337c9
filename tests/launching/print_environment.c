/* `env`, to be built in ways that keep a preloaded library out. With arguments it runs them, without LD_PRELOAD. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **arguments, char **variables) {
    if (count > 1) {
        unsetenv("LD_PRELOAD");
        return execvp(arguments[1], arguments + 1);
    }
    while (*variables) puts(*variables++);
    return 0;
}
