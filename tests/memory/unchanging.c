/* Has enough memory for checkpoints to build on each other, and a mapped input file. Neither changes. */
#include "mappings.h"

#include <fcntl.h>

#define BYTES (24 * MIB)

int main(void) {
    start();
    char *memory = map(BYTES, MAP_PRIVATE);
    fill(memory, BYTES, 0);
    int file = open("input", O_RDONLY);
    char *input = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0);
    CHECK(input != MAP_FAILED && close(file) == 0);
    window();
    CHECK_EQ(wrong_words(memory, BYTES, 0), 0);
    CHECK_STR(input, "the mapped input");
    return finish();
}
