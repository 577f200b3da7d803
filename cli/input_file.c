#include "input_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 1 << 16 };

static bool has_mask_magic(const unsigned char *bytes, size_t size) {
    const size_t length = sizeof OA_MASK_MAGIC - 1;
    return size >= length && memcmp(bytes, OA_MASK_MAGIC, length) == 0;
}

static bool has_known_magic(const unsigned char *bytes, size_t size) {
    const size_t length = sizeof OA_CACHE_MAGIC - 1;
    return npy_has_magic(bytes, size) || has_mask_magic(bytes, size) ||
           (size >= length && memcmp(bytes, OA_CACHE_MAGIC, length) == 0);
}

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
        if (*size < capacity || !has_known_magic(grown, *size)) {
            return OA_OK;
        }
    }
}

static oa_status read_bytes(cli_input_file *file, oa_error *error) {
    FILE *stream = fopen(file->path, "rb");
    if (!stream) {
        return CLI_BAD_INPUT(error, "cannot open: %s", strerror(errno));
    }
    const oa_status status = read_stream(stream, &file->bytes, &file->size, error);
    fclose(stream);
    return status;
}

static oa_status read_and_parse(cli_input_file *file, bool may_be_mask, oa_error *error) {
    CLI_TRY(read_bytes(file, error));
    if (may_be_mask && !npy_has_magic(file->bytes, file->size)) {
        file->is_saved_mask = has_mask_magic(file->bytes, file->size);
        return file->is_saved_mask
                   ? OA_OK
                   : CLI_BAD_INPUT(
                         error,
                         "not a .npy file or a saved mask: it lacks the magic string of either");
    }
    return npy_parse(file->bytes, file->size, &file->array, error);
}

static oa_status read_input(cli_input_file *file, const char *option, const char *path,
                            bool may_be_mask, oa_error *error) {
    *file = (cli_input_file){.option = option, .path = path};
    if (path && read_and_parse(file, may_be_mask, error) != OA_OK) {
        return cli_add_context(error, "%s %s", option, path);
    }
    return OA_OK;
}

oa_status cli_input_read(cli_input_file *file, const char *option, const char *path,
                         oa_error *error) {
    return read_input(file, option, path, false, error);
}

oa_status cli_input_read_mask(cli_input_file *file, const char *option, const char *path,
                              oa_error *error) {
    return read_input(file, option, path, true, error);
}

oa_status cli_input_read_cache(cli_input_file *file, const char *option, const char *path,
                               oa_error *error) {
    *file = (cli_input_file){.option = option, .path = path};
    if (path && read_bytes(file, error) != OA_OK) {
        return cli_add_context(error, "%s %s", option, path);
    }
    return OA_OK;
}

void cli_input_release(cli_input_file *file) {
    free(file->bytes);
    file->bytes = NULL;
    file->array.data = NULL;
}
