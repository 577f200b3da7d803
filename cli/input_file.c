#include "input_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 1 << 16 };

static oa_status read_stream(FILE *stream, unsigned char **bytes, size_t *size, oa_error *error) {
    for (size_t capacity = FIRST_CAPACITY;; capacity *= 2) {
        unsigned char *grown = capacity <= SIZE_MAX / 2 ? realloc(*bytes, capacity) : NULL;
        if (!grown) {
            return CLI_FAIL(error, OA_ERROR_OUT_OF_HOST_MEMORY, "out of memory after %zu bytes",
                            *size);
        }
        *bytes = grown;
        *size += fread(grown + *size, 1, capacity - *size, stream);
        if (ferror(stream)) {
            const oa_status status = errno == EISDIR ? OA_ERROR_INVALID_ARGUMENT : OA_ERROR_DRIVER;
            return CLI_FAIL(error, status, "cannot read: %s", strerror(errno));
        }
        /* Something else, which may never end, is refused by its first bytes. */
        if (*size < capacity || !npy_has_magic(grown, *size)) {
            return OA_OK;
        }
    }
}

static oa_status read_and_parse(cli_input_file *file, oa_error *error) {
    FILE *stream = fopen(file->path, "rb");
    if (!stream) {
        return CLI_BAD_INPUT(error, "cannot open: %s", strerror(errno));
    }
    size_t size = 0;
    const oa_status status = read_stream(stream, &file->bytes, &size, error);
    fclose(stream);
    return status == OA_OK ? npy_parse(file->bytes, size, &file->array, error) : status;
}

oa_status cli_input_read(cli_input_file *file, const char *option, const char *path,
                         oa_error *error) {
    *file = (cli_input_file){.option = option, .path = path};
    if (path && read_and_parse(file, error) != OA_OK) {
        return cli_add_context(error, "%s %s", option, path);
    }
    return OA_OK;
}

void cli_input_release(cli_input_file *file) {
    free(file->bytes);
    file->bytes = NULL;
    file->array.data = NULL;
}
