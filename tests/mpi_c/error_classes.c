/* The program's own error classes, codes and strings last, as does the class of a code that the library gave. */
#include "check.h"

enum { MOST_CYCLES = 16 };

static const char *string_of(int code) {
    static char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    CHECK_EQ(length, strlen(text));
    return text;
}

int main(void) {
    start();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int classes[MOST_CYCLES], codes[MOST_CYCLES], *last_used, found;
    char texts[MOST_CYCLES][32];
    EACH_CYCLE(cycle) {
        CHECK(cycle < MOST_CYCLES);
        snprintf(texts[cycle], sizeof texts[cycle], "trouble in cycle %d", cycle);
        MPI_Add_error_class(&classes[cycle]);
        MPI_Add_error_code(classes[cycle], &codes[cycle]);
        MPI_Add_error_string(classes[cycle], "a class");
        MPI_Add_error_string(codes[cycle], texts[cycle]);
        int from_library = MPI_Send(&cycle, 1, MPI_INT, size, 0, MPI_COMM_WORLD);
        window();
        CHECK_EQ(error_class(from_library), MPI_ERR_RANK);
        CHECK(strlen(string_of(from_library)) > 0);
        MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_LASTUSEDCODE, &last_used, &found);
        for (int i = 0; i <= cycle; i++) {
            CHECK(found && *last_used >= classes[i]);
            CHECK_EQ(error_class(codes[i]), classes[i]);
            CHECK_STR(string_of(codes[i]), texts[i]);
            CHECK_STR(string_of(classes[i]), "a class");
        }
    }
    return finish();
}
