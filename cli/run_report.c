/* What `omniattn run` prints when it has succeeded. */
#include <inttypes.h>
#include <string.h>

#include "run.h"

enum { JSON_FORMAT = 1 };

static void write_mask(cli_json *json, const oa_mask *mask, const run_summary *summary) {
    const oa_mask_info info = cli_mask_info(mask);
    cli_json_begin_object(json, "mask");
    cli_json_block(json, "block", (cli_block){info.block_q, info.block_kv});
    cli_json_block(json, "plan_block", summary->plan_block);
    cli_json_count(json, "full_blocks", info.full_blocks);
    cli_json_count(json, "partial_blocks", info.partial_blocks);
    cli_json_count(json, "bytes", info.bytes);
    cli_json_end_object(json);
}

static void write_backward(cli_json *json, const run_summary *summary) {
    cli_json_begin_object(json, "backward");
    cli_json_text(json, "kernel", summary->kernel);
    cli_json_text(json, "settings", summary->settings);
    cli_json_lines(json, "passed_over", summary->passed_over);
    cli_json_count(json, "dispatches", summary->dispatches);
    cli_json_number(json, "seconds", summary->seconds);
    cli_json_number(json, "plan_seconds", summary->plan_seconds);
    cli_json_end_object(json);
}

static void write_json(const cli_device *device, const run_problem *problem,
                       const run_summaries *summaries) {
    const run_summary *summary = &summaries->forward;
    const run_operand *q = &problem->operands[RUN_Q];
    const run_operand *k = &problem->operands[RUN_K];
    const run_operand *v = &problem->operands[RUN_V];
    cli_json json = cli_json_begin_report(JSON_FORMAT);
    cli_device_write_json(device, &json, "device");
    cli_json_text(&json, "kernel", summary->kernel);
    cli_json_text(&json, "settings", summary->settings);
    cli_json_text(&json, "decode_base", summary->decode_base);
    cli_json_integer(&json, "kv_splits", summary->kv_splits);
    cli_json_lines(&json, "passed_over", summary->passed_over);
    cli_json_text(&json, "dtype", oa_dtype_name(q->dtype));
    cli_json_text(&json, "kv_dtype", k->dtype == v->dtype ? oa_dtype_name(v->dtype) : NULL);
    cli_json_text(&json, "k_dtype", oa_dtype_name(k->dtype));
    cli_json_text(&json, "v_dtype", oa_dtype_name(v->dtype));
    cli_json_integer(&json, "batch", problem->scores[RUN_BATCH]);
    cli_json_integer(&json, "q_heads", q->shape[RUN_HEADS]);
    cli_json_integer(&json, "kv_heads", v->shape[RUN_HEADS]);
    cli_json_integer(&json, "q_len", problem->scores[RUN_TOKENS]);
    cli_json_integer(&json, "kv_len", problem->scores[RUN_DIM]);
    cli_json_integer(&json, "qk_dim", q->shape[RUN_DIM]);
    cli_json_integer(&json, "v_dim", v->shape[RUN_DIM]);
    if (problem->mask) {
        write_mask(&json, problem->mask, summary);
    }
    cli_json_number(&json, "seconds", summary->seconds);
    cli_json_number(&json, "plan_seconds", summary->plan_seconds);
    if (problem->gradient_count > 0) {
        write_backward(&json, &summaries->backward);
    }
    cli_json_end_object(&json);
}

static void print_passed_over(const run_summary *summary) {
    for (const char *line = summary->passed_over; *line;) {
        const size_t length = strcspn(line, "\n");
        printf("passed over:  %.*s\n", (int)length, line);
        line += length + (line[length] == '\n');
    }
}

static void print_time(const run_summary *summary) {
    printf("time:         %.3f ms on the device, after %.0f ms of planning\n",
           summary->seconds * 1e3, summary->plan_seconds * 1e3);
}

static void print_text(const cli_device *device, const run_problem *problem,
                       const run_summaries *summaries) {
    const run_summary *summary = &summaries->forward;
    printf("device:       %s, %s\n", device->id, device->info.name);
    printf("kernel:       %s (%s)\n", summary->kernel, summary->settings);
    if (summary->decode_base[0] && summary->kv_splits > 0) {
        printf("decode:       on %s, with kv_splits=%d\n", summary->decode_base,
               summary->kv_splits);
    } else if (summary->decode_base[0]) {
        printf("decode:       on %s, with splits chosen for each sequence\n", summary->decode_base);
    }
    print_passed_over(summary);
    printf("inputs:      ");
    for (int i = 0; i < RUN_OPERANDS; i++) {
        const run_operand *operand = &problem->operands[i];
        printf(" %c %s %s%c", "QKV"[i], oa_dtype_name(operand->dtype),
               npy_format_shape(operand->shape, NPY_MAX_RANK).text, i == RUN_V ? '\n' : ',');
    }
    if (problem->mask) {
        const oa_mask_info info = cli_mask_info(problem->mask);
        printf("mask:         %" PRIu64 " full and %" PRIu64
               " partial blocks of %dx%d, run at %dx%d\n",
               info.full_blocks, info.partial_blocks, info.block_q, info.block_kv,
               summary->plan_block.q, summary->plan_block.kv);
    }
    print_time(summary);
    if (problem->gradient_count > 0) {
        printf("backward:     %s (%s)\n", summaries->backward.kernel, summaries->backward.settings);
        print_passed_over(&summaries->backward);
        print_time(&summaries->backward);
    }
}

void run_report(const run_options *options, const cli_device *device, const run_problem *problem,
                const run_summaries *summaries) {
    if (options->json) {
        write_json(device, problem, summaries);
    } else {
        print_text(device, problem, summaries);
    }
}
