#include "verdict.h"

#include <inttypes.h>
#include <string.h>

#include "bounds.h"

/* The contract bounds a whole tensor, in which one wrong row could hide. A row's error may be this
 * many bounds, relative to its own size plus a typical row's. */
enum { ROW_SLACK = 4 };

/* One row as the device and the reference have it. */
typedef struct row_pair {
    check_row ours;
    check_row theirs;
    double got[CHECK_MAX_COLUMNS];
    double want[CHECK_MAX_COLUMNS];
} row_pair;

typedef struct comparison {
    const check_trial *trial;
    const check_scene *expected;
    double score_allowance;
    double share;
    row_pair rows;
} comparison;

static void start_rows(comparison *state, check_role role) {
    state->rows.ours = state->rows.theirs = (check_row){{role}};
}

static bool next_rows(comparison *state) {
    row_pair *rows = &state->rows;
    if (!check_next_row(state->trial->scene, &rows->ours) ||
        !check_next_row(state->expected, &rows->theirs)) {
        return false;
    }
    check_read_row(state->trial->scene, state->trial->first, &rows->ours, rows->got);
    check_read_row(state->expected, state->expected->bytes, &rows->theirs, rows->want);
    return true;
}

static oa_status fail_at(const row_pair *rows, size_t column, oa_error *error) {
    const check_element *at = &rows->ours.at;
    return CLI_OTHER_FAILURE(error,
                             "%s[%" PRId64 ", %" PRId64 ", %" PRId64 ", %zu] is %.7g, not %.7g",
                             check_role_name(at->role), at->sequence, at->head, at->token, column,
                             rows->got[column], rows->want[column]);
}

static double squared_norm(const double *values, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += values[i] * values[i];
    }
    return sum;
}

typedef struct tensor_size {
    double whole;
    double typical_row; /* of those that are not zero */
} tensor_size;

static tensor_size size_of(comparison *state, check_role role) {
    double total = 0;
    double rows = 0;
    for (start_rows(state, role); next_rows(state);) {
        const double squared = squared_norm(state->rows.want, state->rows.ours.columns);
        total += squared;
        rows += squared > 0;
    }
    return (tensor_size){sqrt(total), sqrt(total / fmax(1, rows))};
}

/* dQ and dK cancel on peaked rows, so docs/training.md adds this to their size. */
static double cancelled_size(comparison *state, check_role role) {
    const check_scene *expected = state->expected;
    if (role != CHECK_DQ && role != CHECK_DK) {
        return 0;
    }
    double products = 0;
    double dout[CHECK_MAX_COLUMNS];
    check_row row = {{CHECK_DOUT}};
    for (start_rows(state, CHECK_OUT); next_rows(state) && check_next_row(expected, &row);) {
        check_read_row(expected, expected->bytes, &row, dout);
        for (size_t i = 0; i < row.columns; i++) {
            products += pow(dout[i] * state->rows.want[i], 2);
        }
    }
    const oa_optional_f32 given = expected->test->scalars.scale;
    const double scale = given.given ? fabsf(given.value) : 1 / sqrt(expected->plan.qk_dim);
    return scale * sqrt(products) *
           size_of(state, role == CHECK_DQ ? CHECK_K : CHECK_Q).typical_row;
}

/* NaN if an element is. */
static double row_error(const row_pair *rows, double excused, size_t *worst) {
    double sum = 0;
    double largest = 0;
    for (size_t i = 0; i < rows->ours.columns && !isnan(sum); i++) {
        const double difference = fabs(rows->got[i] - rows->want[i]);
        sum += difference < excused ? 0 : difference * difference;
        if (!(difference <= largest)) {
            largest = difference;
            *worst = i;
        }
    }
    return sqrt(sum);
}

static oa_status compare_in_norm(comparison *state, check_role role, oa_error *error) {
    const oa_plan_desc *plan = &state->trial->scene->plan;
    const double of_output =
        fmax(cli_out_bound(plan->compute_dtype), cli_out_bound(plan->out_dtype));
    const double bound = (role == CHECK_OUT ? 1 : 2) * of_output + state->score_allowance;
    const double excused = plan->compute_dtype == OA_F16 ? CLI_F16_UNDERFLOW : 0;
    const tensor_size own = size_of(state, role);
    const double whole = own.whole + cancelled_size(state, role);
    const double typical_row = own.whole > 0 ? own.typical_row * (whole / own.whole) : whole;
    const bool keeps_zeros = role == CHECK_OUT || role == CHECK_DV; /* empty rows, unseen keys */
    double total = 0;
    for (start_rows(state, role); next_rows(state);) {
        size_t worst = 0;
        const double wrong = row_error(&state->rows, excused, &worst);
        const double size = sqrt(squared_norm(state->rows.want, state->rows.ours.columns));
        const double limit =
            keeps_zeros && size == 0 ? 0 : ROW_SLACK * bound * (size + typical_row);
        if (!(wrong <= limit)) {
            return fail_at(&state->rows, worst, error);
        }
        total += wrong * wrong;
    }
    const double relative = total == 0 ? 0 : sqrt(total) / whole;
    state->share = fmax(state->share, relative / bound);
    if (relative > bound) {
        return CLI_OTHER_FAILURE(error, "%s has a relative error of %.2e, and the bound is %.2e",
                                 check_role_name(role), relative, bound);
    }
    return OA_OK;
}

static oa_status compare_elements(comparison *state, check_role role, double bound,
                                  oa_error *error) {
    const row_pair *rows = &state->rows;
    for (start_rows(state, role); next_rows(state);) {
        for (size_t i = 0; i < rows->ours.columns; i++) {
            if (cli_lse_error(rows->got[i], rows->want[i]) > bound) {
                return fail_at(rows, i, error);
            }
        }
    }
    return OA_OK;
}

static oa_status compare(comparison *state, check_role role, oa_error *error) {
    if (role == CHECK_K || role == CHECK_V) { /* appending is exact */
        return compare_elements(state, role, 0, error);
    }
    if (role == CHECK_LSE || role == CHECK_ROW_MAX) {
        return compare_elements(state, role, CLI_LSE_BOUND, error);
    }
    return compare_in_norm(state, role, error);
}

oa_status check_accuracy(const check_trial *trial, const check_scene *expected, double *share,
                         oa_error *error) {
    /* Were it unlimited, the case of huge scores would accept any finite output. */
    const double largest_allowance = 1e-3;
    comparison state = {trial, expected};
    for (start_rows(&state, CHECK_LSE); next_rows(&state);) {
        const double lse = state.rows.want[0];
        const double allowance = isfinite(lse) ? CLI_SCORE_PRECISION * fabs(lse) : 0;
        state.score_allowance = fmax(state.score_allowance, fmin(allowance, largest_allowance));
    }
    oa_status status = OA_OK;
    for (check_role role = CHECK_Q; role < CHECK_ROLES && status == OA_OK; role++) {
        status = check_is_written(trial->scene, role) ? compare(&state, role, error) : OA_OK;
    }
    *share = state.share;
    return status;
}

/* Names the first byte that differs by the tensor that starts last before it. */
static oa_status require_equal(const check_scene *scene, const unsigned char *a,
                               const unsigned char *b, const char *fault, oa_error *error) {
    if (memcmp(a, b, scene->size) == 0) {
        return OA_OK;
    }
    uint64_t offset = 0;
    while (a[offset] == b[offset]) {
        offset++;
    }
    check_role nearest = CHECK_OUT; /* the first in the block */
    for (check_role role = CHECK_Q; role < CHECK_ROLES; role++) {
        const uint64_t start = scene->tensors[role].address;
        if (start <= offset + CHECK_GUARD_BYTES / 2 && start > scene->tensors[nearest].address) {
            nearest = role;
        }
    }
    const oa_tensor *tensor = &scene->tensors[nearest];
    return CLI_OTHER_FAILURE(error, "%s at byte %" PRId64 " of %s, which has %" PRIu64, fault,
                             (int64_t)offset - (int64_t)tensor->address, check_role_name(nearest),
                             tensor->bytes);
}

oa_status check_no_strays(const check_trial *trial, oa_error *error) {
    const check_scene *scene = trial->scene;
    memcpy(trial->second, scene->bytes, scene->size);
    for (check_role role = CHECK_Q; role < CHECK_ROLES; role++) {
        for (check_row row = {{role}};
             check_is_written(scene, role) && check_next_row(scene, &row);) {
            memcpy(trial->second + row.offset, trial->first + row.offset, row.bytes);
        }
    }
    return require_equal(scene, trial->first, trial->second, "a stray write", error);
}

oa_status check_same_bits(const check_trial *trial, oa_error *error) {
    static const char *const faults[] = {
        [CHECK_AGAIN] = "a second call differs",
        [CHECK_IN_PARTS] = "the call in parts differs",
        [CHECK_REPLAYED] = "the replayed call differs",
        [CHECK_FIRST_ALONE] = "the first sequence alone differs",
    };
    return require_equal(trial->scene, trial->first, trial->second,
                         faults[trial->scene->test->repeat], error);
}
