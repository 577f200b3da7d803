/* The sequences of `omniattn run`: how many there are, and which rows and keys each has. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "run.h"

static bool is_vector(const npy_array *array) {
    return array->count == (uint64_t)array->shape[NPY_MAX_RANK - 1];
}

/* `limit` says what `most` counts. */
static oa_status narrow_integers(const cli_input_file *file, const double *values, int64_t most,
                                 const char *limit, int32_t *to, oa_error *error) {
    for (uint64_t i = 0; i < file->array.count; i++) {
        if (!(values[i] >= 0 && values[i] <= (double)most && values[i] == floor(values[i]))) {
            return CLI_BAD_FILE(error, file,
                                "element %" PRIu64
                                " is %.17g, not a whole number from 0 to the %" PRId64 " %s",
                                i, values[i], most, limit);
        }
        to[i] = (int32_t)values[i];
    }
    return OA_OK;
}

static oa_status load_integers(const cli_input_file *file, int64_t most, const char *limit,
                               run_integers *integers, oa_error *error) {
    const npy_array *array = &file->array;
    integers->count = (int64_t)array->count;
    integers->values = cli_allocate(array->count, sizeof *integers->values, error);
    double *values = cli_allocate(array->count, sizeof *values, error);
    oa_status status = values && integers->values ? OA_OK : OA_ERROR_OUT_OF_HOST_MEMORY;
    if (status == OA_OK && array->count > 0) {
        npy_read_row(array, 0, values);
        status = narrow_integers(file, values, most, limit, integers->values, error);
    }
    free(values);
    return status;
}

/* The starts must cover all the tokens, since a row in no sequence would have no result. */
static oa_status load_starts(const cli_input_file *file, const cli_input_file *packed,
                             const char *limit, run_integers *starts, oa_error *error) {
    const int64_t *shape = packed->array.shape;
    if (!is_vector(&file->array) || file->array.count == 0) {
        return CLI_BAD_FILE(error, file, "the shape %s is not [batch + 1]",
                            npy_format_shape(file->array.shape, file->array.rank).text);
    }
    if (shape[RUN_BATCH] != 1) {
        return CLI_BAD_FILE(
            error, packed,
            "the batch size is %" PRId64
            ", but with %s it must be 1: the sequences lie end to end on the token axis",
            shape[RUN_BATCH], file->option);
    }
    CLI_TRY(load_integers(file, shape[RUN_TOKENS], limit, starts, error));
    const int32_t *values = starts->values;
    for (int64_t i = 1; i < starts->count; i++) {
        if (values[i] < values[i - 1]) {
            return CLI_BAD_FILE(error, file,
                                "element %" PRId64
                                " is %d, after %d; give cumulative offsets, not lengths",
                                i, values[i], values[i - 1]);
        }
    }
    if (values[0] != 0 || values[starts->count - 1] != shape[RUN_TOKENS]) {
        return CLI_BAD_FILE(error, file,
                            "the offsets run from %d to %d, not from 0 to the %" PRId64 " %s",
                            values[0], values[starts->count - 1], shape[RUN_TOKENS], limit);
    }
    return OA_OK;
}

static oa_status load_packing(run_problem *problem, const cli_input_file *files, oa_error *error) {
    const cli_input_file *k = &files[RUN_K];
    const cli_input_file *kv_starts = &files[RUN_KV_STARTS];
    CLI_TRY(load_starts(&files[RUN_Q_STARTS], &files[RUN_Q], "tokens of --q", &problem->q_starts,
                        error));
    const int64_t batch = problem->q_starts.count - 1;
    if (kv_starts->path) {
        CLI_TRY(load_starts(kv_starts, k, "tokens of --k", &problem->kv_starts, error));
    }
    const int64_t kv_batch =
        kv_starts->path ? problem->kv_starts.count - 1 : k->array.shape[RUN_BATCH];
    if (kv_batch != batch) {
        return CLI_BAD_FILE(error, kv_starts->path ? kv_starts : k,
                            "it has %" PRId64 " sequences, but --q-starts has %" PRId64 "%s",
                            kv_batch, batch,
                            kv_starts->path ? "" : "; for packed keys, give --kv-starts");
    }
    problem->scores[RUN_BATCH] = batch;
    return OA_OK;
}

static oa_status load_kv_lens(run_problem *problem, const cli_input_file *file, bool ring,
                              oa_error *error) {
    const npy_array *array = &file->array;
    const int64_t batch = problem->scores[RUN_BATCH];
    if (!is_vector(array) || (array->count != 1 && array->count != (uint64_t)batch)) {
        return CLI_BAD_FILE(error, file,
                            "the shape %s is neither one length nor one for each of the %" PRId64
                            " sequences",
                            npy_format_shape(array->shape, array->rank).text, batch);
    }
    return ring ? load_integers(file, OA_MAX_LENGTH, "keys that a sequence may have",
                                &problem->kv_lens, error)
                : load_integers(file, problem->slots, "tokens of --k", &problem->kv_lens, error);
}

int32_t run_q_len(const run_problem *problem, int64_t sequence) {
    const int32_t *starts = problem->q_starts.values;
    return starts ? starts[sequence + 1] - starts[sequence] : (int32_t)problem->scores[RUN_TOKENS];
}

int32_t run_kv_len(const run_problem *problem, int64_t sequence) {
    if (problem->kv_lens.values) {
        return problem->kv_lens.values[problem->kv_lens.count == 1 ? 0 : sequence];
    }
    const int32_t *starts = problem->kv_starts.values;
    return starts ? starts[sequence + 1] - starts[sequence] : (int32_t)problem->slots;
}

static int32_t longest(const run_problem *problem, int64_t sequences,
                       int32_t (*length_of)(const run_problem *, int64_t)) {
    int32_t most = 0;
    for (int64_t i = 0; i < sequences; i++) {
        most = length_of(problem, i) > most ? length_of(problem, i) : most;
    }
    return most;
}

oa_status run_load_sequences(run_problem *problem, const run_options *options,
                             const cli_input_file *files, oa_error *error) {
    int64_t *scores = problem->scores;
    for (int axis = RUN_BATCH; axis < RUN_DIM; axis++) {
        scores[axis] = files[RUN_Q].array.shape[axis];
    }
    problem->slots = scores[RUN_DIM] = files[RUN_K].array.shape[RUN_TOKENS];
    if (files[RUN_Q_STARTS].path) {
        CLI_TRY(load_packing(problem, files, error));
        scores[RUN_TOKENS] = longest(problem, scores[RUN_BATCH], run_q_len);
    }
    if (files[RUN_KV_LENS].path) {
        CLI_TRY(load_kv_lens(problem, &files[RUN_KV_LENS], options->ring, error));
    }
    if (problem->kv_starts.values) {
        scores[RUN_DIM] = longest(problem, scores[RUN_BATCH], run_kv_len);
    } else if (options->ring) {
        scores[RUN_DIM] = longest(problem, problem->kv_lens.count, run_kv_len);
    }
    if (options->ring && options->page_size > 0 && problem->slots % options->page_size != 0) {
        return CLI_BAD_FILE(error, &files[RUN_K],
                            "a ring of %" PRId64 " tokens is not a whole number of pages of %d",
                            problem->slots, options->page_size);
    }
    return OA_OK;
}
