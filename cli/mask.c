/* omniattn mask: builds a mask from an expression, describes it, draws it and saves it. */
#include <inttypes.h>
#include <stdlib.h>

#include "clock.h"
#include "commands.h"
#include "expr_inputs.h"
#include "mask_options.h"
#include "output_files.h"
#include "raster.h"
#include "svg.h"

enum { JSON_FORMAT = 1, PICTURE_ROWS = 32, PICTURE_COLUMNS = 64 };
enum { MASK_OUT, MASK_SVG, MASK_OUTPUTS };

typedef struct command_options {
    cli_mask_options mask;
    cli_expr_options named;
    int32_t q_len;
    int32_t kv_len;
    int32_t batch;
    int32_t heads;
    oa_optional_i32 q_offset;
    const char *outputs[MASK_OUTPUTS];
    bool json;
} command_options;

static oa_status parse_length(const char *text, void *field, oa_error *error) {
    return cli_read_integers(text, 1, 0, OA_MAX_LENGTH, field, NULL, error);
}

#define FIELD(name) offsetof(command_options, name)
static const cli_option option_table[] = {
    {"EXPR", NULL, cli_parse_text, FIELD(mask.text), "true where a key is visible: 'kv <= q_pos'",
     CLI_REQUIRED},
    {"--q-len", "N", parse_length, FIELD(q_len), "rows", CLI_REQUIRED},
    {"--kv-len", "N", parse_length, FIELD(kv_len), "keys", CLI_REQUIRED},
    {"--batch", "N", cli_parse_count, FIELD(batch), "values of b; 1 by default"},
    {"--heads", "N", cli_parse_count, FIELD(heads), "values of h; 1 by default"},
    {"--q-offset", "N", cli_parse_i32, FIELD(q_offset),
     "the first row's position; by default the last row meets the last key"},
    CLI_EXPR_OPTION_ROWS(FIELD(named)),
    CLI_MASK_OPTION_ROWS(FIELD(mask)),
    {"--out", "F", cli_parse_text, FIELD(outputs[MASK_OUT]), "save the mask, for run --mask-file"},
    {"--svg", "F", cli_parse_text, FIELD(outputs[MASK_SVG]), "also draw it as an SVG"},
    {"--json", NULL, cli_parse_switch, FIELD(json), "print the counts as JSON, and no picture"},
    {0},
};

typedef struct mask_state {
    command_options options;
    cli_input_file tensors[CLI_MAX_REPEATS];
    cli_output_file outputs[MASK_OUTPUTS];
    oa_mask *mask;
    oa_mask_info info;
    double seconds;
    cli_raster picture;
} mask_state;

/* ---- The report ---- */

static uint64_t absent_blocks(const oa_mask_info *info) {
    const int64_t rows = (info->q_len + info->block_q - 1) / info->block_q;
    const int64_t columns = (info->kv_len + info->block_kv - 1) / info->block_kv;
    return (uint64_t)(rows * info->batch * info->heads * columns) - info->full_blocks -
           info->partial_blocks;
}

static double density(const oa_mask_info *info) {
    const double elements =
        (double)(info->batch * info->heads) * (double)(info->q_len * info->kv_len);
    return elements > 0 ? (double)info->visible / elements : 0;
}

static double block_density(const oa_mask_info *info) {
    const uint64_t present = info->full_blocks + info->partial_blocks;
    return present > 0 ? (double)present / (double)(present + absent_blocks(info)) : 0;
}

static void write_json(const mask_state *state) {
    const oa_mask_info *info = &state->info;
    cli_json json = cli_json_begin_report(JSON_FORMAT);
    cli_json_integer(&json, "batch", info->batch);
    cli_json_integer(&json, "heads", info->heads);
    cli_json_integer(&json, "q_len", info->q_len);
    cli_json_integer(&json, "kv_len", info->kv_len);
    cli_json_block(&json, "block", (cli_block){info->block_q, info->block_kv});
    cli_json_count(&json, "full_blocks", info->full_blocks);
    cli_json_count(&json, "partial_blocks", info->partial_blocks);
    cli_json_count(&json, "absent_blocks", absent_blocks(info));
    cli_json_count(&json, "tiles", info->tiles);
    cli_json_count(&json, "visible", info->visible);
    cli_json_number(&json, "density", density(info));
    cli_json_number(&json, "block_density", block_density(info));
    cli_json_count(&json, "bytes", info->bytes);
    cli_json_number(&json, "seconds", state->seconds);
    cli_json_end_object(&json);
}

static void print_picture(const cli_raster *picture) {
    static const char shades[] = ".-+*#";
    /* A terminal's letters are twice as high as wide. */
    const bool doubled = picture->kv.cells <= PICTURE_COLUMNS / 2;
    printf("\nb = 0, h = 0; q runs down and kv across; a cell is %" PRId64 " x %" PRId64 "\n",
           picture->q.cell, picture->kv.cell);
    puts(picture->q.cell * picture->kv.cell == 1
             ? "visible: # yes  . no"
             : "visible: # all  * most  + about half  - some  . none");
    for (int64_t row = 0; row < picture->q.cells; row++) {
        for (int64_t column = 0; column < picture->kv.cells; column++) {
            const char shade = shades[cli_raster_shade(picture, row, column, sizeof shades - 2)];
            printf(doubled && column > 0 ? " %c" : "%c", shade);
        }
        putchar('\n');
    }
}

static void print_text(const mask_state *state) {
    const oa_mask_info *info = &state->info;
    printf("shape:    %" PRId64 " x %" PRId64 " in blocks of %d x %d; batch %" PRId64
           ", heads %" PRId64 "\n",
           info->q_len, info->kv_len, info->block_q, info->block_kv, info->batch, info->heads);
    printf("blocks:   %" PRIu64 " full, %" PRIu64 " partial, %" PRIu64 " absent\n",
           info->full_blocks, info->partial_blocks, absent_blocks(info));
    printf("density:  %.4g%% of elements (%" PRIu64 "), %.4g%% of blocks\n", 100 * density(info),
           info->visible, 100 * block_density(info));
    printf("bytes:    %" PRIu64 "; distinct tiles: %" PRIu64 "\n", info->bytes, info->tiles);
    printf("time:     %.3f ms\n", state->seconds * 1e3);
    if (info->q_len > 0 && info->kv_len > 0) {
        print_picture(&state->picture);
    }
}

/* ---- The steps ---- */

static oa_status build(mask_state *state, oa_error *error) {
    const command_options *options = &state->options;
    oa_mask_desc desc = cli_mask_desc(&options->mask, options->q_len, options->kv_len);
    desc.batch = options->batch;
    desc.heads = options->heads;
    desc.q_offset = options->q_offset;
    const double start = cli_wall_seconds();
    cli_expr_inputs *named = NULL;
    oa_status status = cli_expr_inputs_create(&options->named, state->tensors, &named, error);
    if (status == OA_OK) {
        status = oa_mask_from_expr(&desc, options->mask.text, named->inputs, named->count,
                                   &state->mask, error);
    }
    cli_expr_inputs_destroy(named);
    CLI_TRY(status);
    state->seconds = cli_wall_seconds() - start;
    state->info = cli_mask_info(state->mask);
    if (options->q_offset.given && !cli_expr_mentions(options->mask.text, "q_pos")) {
        fputs("omniattn: note: --q-offset has no effect on an expression without q_pos\n", stderr);
    }
    return OA_OK;
}

static oa_status save(const oa_mask *mask, cli_output_file *output, oa_error *error) {
    CLI_TRY(oa_mask_save(mask, NULL, 0, &output->size, error));
    output->bytes = cli_allocate(output->size, 1, error);
    if (!output->bytes) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    return oa_mask_save(mask, output->bytes, output->size, &output->size, error);
}

static oa_status draw(const mask_state *state, cli_output_file *output, oa_error *error) {
    const oa_mask_info *info = &state->info;
    char caption[160];
    snprintf(caption, sizeof caption,
             "%.4g%% visible; %" PRIu64 " full and %" PRIu64 " partial blocks of %dx%d; %" PRIu64
             " bytes",
             100 * density(info), info->full_blocks, info->partial_blocks, info->block_q,
             info->block_kv, info->bytes);
    return cli_svg_draw(state->mask, state->options.mask.text, caption, &output->bytes,
                        &output->size, error);
}

static oa_status mask_steps(mask_state *state, char **arguments, oa_error *error) {
    const command_options *options = &state->options;
    cli_output_file *outputs = state->outputs;
    CLI_TRY(cli_parse_options(option_table, arguments, &state->options, error));
    CLI_TRY(cli_expr_read_tensors(&options->named, state->tensors, error));
    outputs[MASK_OUT] = (cli_output_file){"--out", options->outputs[MASK_OUT]};
    outputs[MASK_SVG] = (cli_output_file){"--svg", options->outputs[MASK_SVG]};
    CLI_TRY(cli_outputs_prepare(outputs, MASK_OUTPUTS, state->tensors, CLI_MAX_REPEATS, error));
    CLI_TRY(build(state, error));
    if (outputs[MASK_OUT].path) {
        CLI_TRY(save(state->mask, &outputs[MASK_OUT], error));
    }
    if (outputs[MASK_SVG].path) {
        CLI_TRY(draw(state, &outputs[MASK_SVG], error));
    }
    if (!options->json) {
        CLI_TRY(cli_raster_make(state->mask, 0, 0, PICTURE_ROWS, PICTURE_COLUMNS, &state->picture,
                                error));
    }
    CLI_TRY(cli_outputs_write(outputs, MASK_OUTPUTS, error));
    if (options->json) {
        write_json(state);
    } else {
        print_text(state);
    }
    return OA_OK;
}

static oa_status run_mask(char **arguments, oa_error *error) {
    mask_state state = {0};
    const oa_status status = mask_steps(&state, arguments, error);
    free(state.picture.visible);
    oa_mask_destroy(state.mask);
    cli_outputs_release(state.outputs, MASK_OUTPUTS);
    for (size_t i = 0; i < CLI_COUNT(state.tensors); i++) {
        cli_input_release(&state.tensors[i]);
    }
    return status;
}

const cli_command cli_mask_command = {"mask", "EXPR --q-len N --kv-len N [OPTION]...",
                                      "Build a mask from an expression; count, draw and save it.",
                                      option_table, run_mask};
