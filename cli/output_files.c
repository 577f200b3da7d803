#include "output_files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef oa_status (*output_step)(cli_output_file *output, oa_error *error);

static oa_status for_each(cli_output_file *outputs, size_t count, output_step step,
                          oa_error *error) {
    for (cli_output_file *output = outputs; output < outputs + count; output++) {
        if (output->path && step(output, error) != OA_OK) {
            return cli_add_context(error, "%s %s", output->option, output->path);
        }
    }
    return OA_OK;
}

uint64_t cli_output_count(const cli_output_file *output) {
    uint64_t count = 1;
    for (int axis = 0; axis < NPY_MAX_RANK; axis++) {
        count *= (uint64_t)output->shape[axis];
    }
    return count;
}

static oa_status locate(cli_output_file *output, oa_error *error) {
    const cli_path_info report = cli_stdout_inspect();
    output->info = cli_path_inspect(output->path);
    if (output->info.kind == CLI_PATH_DIRECTORY) {
        return CLI_BAD_INPUT(error, "this is a directory");
    }
    if (output->info.kind != CLI_PATH_DEVICE && cli_same_file(&output->info, &report)) {
        return CLI_BAD_INPUT(error, "this is standard output, where the report goes");
    }
    if (output->info.kind == CLI_PATH_DEVICE || output->info.kind == CLI_PATH_PIPE) {
        return OA_OK;
    }
    return cli_path_resolve_writable(output->path, &output->resolved, error);
}

static bool same_output(const cli_output_file *a, const cli_output_file *b) {
    return cli_same_file(&a->info, &b->info) ||
           (a->resolved && b->resolved && strcmp(a->resolved, b->resolved) == 0);
}

static oa_status check_distinct(const cli_output_file *outputs, size_t index,
                                const cli_input_file *inputs, size_t input_count, oa_error *error) {
    const cli_output_file *output = &outputs[index];
    for (size_t i = 0; i < index; i++) {
        if (same_output(output, &outputs[i])) {
            return CLI_BAD_FILE(error, output, "this is the same file as %s", outputs[i].option);
        }
    }
    for (const cli_input_file *input = inputs; input < inputs + input_count; input++) {
        const cli_path_info info =
            input->path ? cli_path_inspect(input->path) : (cli_path_info){CLI_PATH_MISSING};
        if (cli_same_file(&output->info, &info)) {
            return CLI_BAD_FILE(error, output, "this is the same file as the input %s",
                                input->option);
        }
    }
    return OA_OK;
}

oa_status cli_outputs_prepare(cli_output_file *outputs, size_t count, const cli_input_file *inputs,
                              size_t input_count, oa_error *error) {
    CLI_TRY(for_each(outputs, count, locate, error));
    for (size_t i = 0; i < count; i++) {
        if (outputs[i].path && outputs[i].info.kind != CLI_PATH_DEVICE) {
            CLI_TRY(check_distinct(outputs, i, inputs, input_count, error));
        }
    }
    return OA_OK;
}

static bool write_contents(const cli_output_file *output, FILE *stream) {
    if (output->bytes) {
        return fwrite(output->bytes, 1, output->size, stream) == output->size;
    }
    unsigned char header[NPY_MAX_WRITTEN_HEADER];
    const size_t header_bytes = npy_write_f32_header(output->shape, output->rank, header);
    const size_t count = (size_t)cli_output_count(output);
    return fwrite(header, 1, header_bytes, stream) == header_bytes &&
           fwrite(output->values, sizeof(float), count, stream) == count;
}

static oa_status write_and_close(const cli_output_file *output, FILE *stream, oa_error *error) {
    const bool written = write_contents(output, stream) && cli_sync(stream);
    const int cause = errno;
    if (fclose(stream) != 0 || !written) {
        return CLI_OTHER_FAILURE(error, "cannot write: %s", strerror(written ? errno : cause));
    }
    return OA_OK;
}

static oa_status write_in_place(cli_output_file *output, oa_error *error) {
    if (output->resolved) {
        return OA_OK;
    }
    FILE *stream = fopen(output->path, "wb");
    if (!stream) {
        return CLI_OTHER_FAILURE(error, "cannot open: %s", strerror(errno));
    }
    return write_and_close(output, stream, error);
}

static oa_status write_temporary(cli_output_file *output, oa_error *error) {
    if (!output->resolved) {
        return OA_OK;
    }
    FILE *stream = NULL;
    CLI_TRY(cli_create_beside(output->resolved, &output->temporary, &stream, error));
    if (output->info.kind == CLI_PATH_FILE) {
        cli_set_permissions(stream, output->info.permissions);
    }
    return write_and_close(output, stream, error);
}

static void forget(char **path) {
    free(*path);
    *path = NULL;
}

static void discard(char **path) {
    if (*path) {
        remove(*path);
    }
    forget(path);
}

/* A second name for the old file lets it return if a later output cannot be renamed. */
static oa_status keep_backup(cli_output_file *output, oa_error *error) {
    if (output->info.kind != CLI_PATH_FILE) {
        return OA_OK;
    }
    FILE *placeholder = NULL;
    CLI_TRY(cli_create_beside(output->resolved, &output->backup, &placeholder, error));
    fclose(placeholder);
    remove(output->backup);
    if (!cli_hard_link(output->resolved, output->backup)) {
        forget(&output->backup);
    }
    return OA_OK;
}

static oa_status publish(cli_output_file *output, oa_error *error) {
    if (output->temporary && !cli_replace(output->temporary, output->resolved)) {
        return CLI_OTHER_FAILURE(error, "cannot replace: %s", strerror(errno));
    }
    forget(&output->temporary);
    return OA_OK;
}

static void unpublish(cli_output_file *output) {
    if (!output->resolved || output->temporary) {
        return;
    }
    if (output->backup) {
        cli_replace(output->backup, output->resolved);
        forget(&output->backup);
    } else if (output->info.kind == CLI_PATH_MISSING) {
        remove(output->resolved);
    }
}

static oa_status replace_files(cli_output_file *outputs, size_t count, oa_error *error) {
    CLI_TRY(for_each(outputs, count, write_temporary, error));
    CLI_TRY(for_each(outputs, count, keep_backup, error));
    const oa_status status = for_each(outputs, count, publish, error);
    for (size_t i = 0; i < count && status != OA_OK; i++) {
        unpublish(&outputs[i]);
    }
    return status;
}

oa_status cli_outputs_write(cli_output_file *outputs, size_t count, oa_error *error) {
    cli_survive_write_errors();
    /* A pipe may block for ever, so it goes first, while the user can still interrupt. */
    CLI_TRY(for_each(outputs, count, write_in_place, error));
    cli_ignore_termination();
    const oa_status status = replace_files(outputs, count, error);
    for (size_t i = 0; i < count; i++) {
        discard(&outputs[i].temporary);
        discard(&outputs[i].backup);
    }
    return status;
}

void cli_outputs_release(cli_output_file *outputs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free(outputs[i].values);
        free(outputs[i].bytes);
        free(outputs[i].resolved);
    }
}
