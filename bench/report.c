#include "report.h"

#include <stdio.h>
#include <string.h>

enum { JSON_FORMAT = 1 };

static const char *const outcome_names[] = {"ok", "refused", "wrong", "failed"};

bench_report bench_report_create(bool as_json, oa_dtype dtype, const bench_workload *workloads,
                                 size_t count) {
    bench_report report = {as_json, dtype, (int)strlen("workload")};
    for (size_t i = 0; i < count; i++) {
        const int width = (int)strlen(workloads[i].name);
        report.name_width = width > report.name_width ? width : report.name_width;
    }
    return report;
}

static void write_workload(bench_report *report, const bench_workload *workload) {
    cli_json *json = &report->json;
    cli_json_begin_object(json, NULL);
    cli_json_text(json, "name", workload->name);
    cli_json_text(json, "baseline", workload->baseline);
    cli_json_integer(json, "batch", workload->batch);
    cli_json_integer(json, "q_heads", workload->q_heads);
    cli_json_integer(json, "kv_heads", workload->kv_heads);
    cli_json_integer(json, "q_len", workload->q_len);
    cli_json_integer(json, "kv_len", workload->kv_len);
    cli_json_integer(json, "rest_q_len", workload->rest_q_len);
    cli_json_integer(json, "rest_kv_len", workload->rest_kv_len);
    cli_json_integer(json, "dim", workload->dim);
    cli_json_integer(json, "v_dim", workload->v_dim);
    cli_json_bool(json, "latent", workload->latent);
    cli_json_text(json, "dtype", oa_dtype_name(workload->dtype));
    cli_json_text(json, "q_dtype", oa_dtype_name(bench_q_dtype(workload)));
    cli_json_text(json, "out_dtype", oa_dtype_name(bench_out_dtype(workload)));
    cli_json_bool(json, "token_major", workload->token_major);
    cli_json_text(json, "k_dtype", oa_dtype_name(bench_k_dtype(workload)));
    cli_json_text(json, "v_dtype", oa_dtype_name(bench_v_dtype(workload)));
    cli_json_integer(json, "page_size", workload->page_size);
    cli_json_bool(json, "packed", workload->packed);
    cli_json_bool(json, "contiguous", bench_is_contiguous(workload));
    cli_json_bool(json, "device_lengths", workload->device_lengths);
    cli_json_bool(json, "batch_invariant", workload->batch_invariant);
    cli_json_text(json, "mask", bench_mask_name(workload->mask));
    cli_json_integer(json, "window", workload->window);
    cli_json_integer(json, "stripe",
                     workload->mask == BENCH_MASK_SPARSE ? bench_stripe_width(workload) : 0);
    cli_json_bool(json, "dense_mask", workload->dense_mask);
    cli_json_bool(json, "user_mask", workload->user_mask != NULL);
    cli_json_begin_array(json, "documents");
    for (int i = 0; i < BENCH_DOCUMENTS && workload->mask == BENCH_MASK_DOCUMENTS; i++) {
        cli_json_integer(json, NULL,
                         bench_document_start(workload, i + 1) - bench_document_start(workload, i));
    }
    cli_json_end_array(json);
    cli_json_number(json, "softcap", workload->softcap);
    cli_json_bool(json, "alibi", workload->alibi);
    cli_json_bool(json, "as_expression", workload->as_expression);
    cli_json_begin_array(json, "gradients");
    for (bench_gradient gradient = BENCH_DQ; gradient < BENCH_GRADIENTS; gradient++) {
        if (bench_has_gradient(workload, gradient)) {
            cli_json_text(json, NULL, bench_gradient_name(gradient));
        }
    }
    cli_json_end_array(json);
    cli_json_bool(json, "atomics", workload->atomics);
    cli_json_integer(json, "caches", bench_cache_count(workload));
    cli_json_integer(json, "calls_per_run", bench_calls_per_run(workload));
    cli_json_number(json, "flops", bench_flops(workload));
    cli_json_integer(json, "kv_bytes", (int64_t)bench_kv_bytes(workload));
    cli_json_end_object(json);
}

static void print_storage(const bench_workload *workload) {
    if (workload->has_own_dtype) {
        printf(", %s", oa_dtype_name(workload->dtype));
    }
    printf("%s%s%s", workload->wide_q ? ", Q f32" : "", workload->wide_out ? ", output f32" : "",
           workload->token_major ? ", token-major" : "");
}

static void print_cache(const bench_workload *workload) {
    if (!bench_is_uniform(workload)) {
        printf(", the rest %d x %d", workload->rest_q_len, workload->rest_kv_len);
    }
    if (workload->k_dtype != OA_DTYPE_NONE || workload->v_dtype != OA_DTYPE_NONE) {
        printf(", K %s, V %s", oa_dtype_name(bench_k_dtype(workload)),
               oa_dtype_name(bench_v_dtype(workload)));
    }
    if (workload->latent) {
        printf(", V is %d columns of K", workload->v_dim);
    }
    if (workload->page_size > 0) {
        printf(", pages of %d", workload->page_size);
    }
    printf("%s%s%s", workload->packed ? ", packed" : "",
           workload->device_lengths ? ", lengths on the device" : "",
           workload->batch_invariant ? ", batch-invariant" : "");
}

static void print_workload(const bench_report *report, const bench_workload *workload) {
    printf("%-*s %5d %5d %5d %6d %6d %4d %8.1f  %s", report->name_width, workload->name,
           workload->batch, workload->q_heads, workload->kv_heads, workload->q_len,
           workload->kv_len, workload->dim, bench_flops(workload) / 1e9,
           bench_mask_name(workload->mask));
    if (workload->window > 0) {
        printf(" of %d keys", workload->window);
    }
    printf("%s%s", workload->user_mask ? ", and the given mask" : "",
           workload->dense_mask ? ", as a dense tensor" : "");
    if (workload->softcap > 0) {
        printf(", soft cap %g", workload->softcap);
    }
    printf("%s%s", workload->alibi ? ", ALiBi" : "",
           workload->as_expression ? " as an expression" : "");
    print_storage(workload);
    print_cache(workload);
    static const char *const backward_names[] = {"", ", backward for dQ",
                                                 ", backward for dK and dV", ", backward"};
    printf("%s%s", backward_names[workload->backward], workload->atomics ? " with atomics" : "");
    putchar('\n');
}

void bench_report_workloads(bench_report *report, const bench_workload *workloads, size_t count) {
    if (report->as_json) {
        report->json = cli_json_begin_report(JSON_FORMAT);
        cli_json_begin_array(&report->json, "workloads");
    } else {
        printf("%-*s %5s %5s %5s %6s %6s %4s %8s  %s\n", report->name_width, "workload", "B", "Hq",
               "Hkv", "Lq", "Lkv", "D", "GFLOP", "mask and variants");
    }
    for (size_t i = 0; i < count; i++) {
        if (report->as_json) {
            write_workload(report, &workloads[i]);
        } else {
            print_workload(report, &workloads[i]);
        }
    }
    bench_report_end(report);
}

void bench_report_device(bench_report *report, const cli_device *device) {
    if (report->as_json) {
        report->json = cli_json_begin_report(JSON_FORMAT);
        cli_device_write_json(device, &report->json, "device");
        cli_json_text(&report->json, "dtype", oa_dtype_name(report->dtype));
        cli_json_begin_array(&report->json, "results");
    } else {
        printf("%s: %s, %s; %s\n", device->id, device->info.name, device->info.driver,
               oa_dtype_name(report->dtype));
    }
    fflush(stdout);
}

void bench_report_begin(bench_report *report, const cli_device *device) {
    bench_report_device(report, device);
    if (!report->as_json) {
        printf("%-*s  %-9s %11s %6s %8s %7s %8s %6s  %s\n", report->name_width, "workload",
               "kernel", "us", "spread", "TFLOP/s", "KV GB/s", "error", "plan s", "settings");
    }
    fflush(stdout);
}

static void write_accuracy(cli_json *json, const bench_workload *workload,
                           const bench_accuracy *accuracy) {
    static const char *const keys[] = {"dq_error", "dk_error", "dv_error"};
    cli_json_number(json, "out_error", accuracy->out_error);
    if (!bench_is_backward(workload)) {
        cli_json_number(json, "lse_error", accuracy->lse_error);
    }
    for (bench_gradient gradient = BENCH_DQ; gradient < BENCH_GRADIENTS; gradient++) {
        if (bench_has_gradient(workload, gradient)) {
            cli_json_number(json, keys[gradient], accuracy->gradient_errors[gradient]);
        }
    }
}

static void write_result(bench_report *report, const bench_workload *workload,
                         const bench_result *result) {
    cli_json *json = &report->json;
    const bench_timing *timing = &result->timing;
    cli_json_begin_object(json, NULL);
    cli_json_text(json, "workload", workload->name);
    cli_json_text(json, "kernel", result->kernel);
    cli_json_text(json, "settings", result->settings);
    cli_json_text(json, "decode_base", result->decode_base);
    cli_json_integer(json, "kv_splits", result->kv_splits);
    cli_json_text(json, "status", outcome_names[result->outcome]);
    if (result->outcome == BENCH_OK) {
        cli_json_number(json, "seconds", timing->median);
        cli_json_number(json, "min_seconds", timing->least);
        cli_json_number(json, "max_seconds", timing->most);
        cli_json_number(json, "plan_seconds", result->plan_seconds);
        cli_json_number(json, "first_result_seconds", result->first_result_seconds);
        cli_json_count(json, "workspace_bytes", result->workspace_bytes);
        cli_json_count(json, "dispatches", result->dispatches);
        cli_json_integer(json, "calls_per_run", timing->calls_per_run);
        cli_json_integer(json, "runs", timing->runs);
        cli_json_number(json, "tflops", bench_flops(workload) / timing->median / 1e12);
        cli_json_number(json, "kv_gbps", (double)bench_kv_bytes(workload) / timing->median / 1e9);
    } else {
        cli_json_text(json, "message", result->cause.message);
    }
    if (result->outcome == BENCH_OK || result->outcome == BENCH_WRONG) {
        write_accuracy(json, workload, &result->accuracy);
    }
    cli_json_end_object(json);
}

static void print_result(const bench_report *report, const bench_workload *workload,
                         const bench_result *result) {
    const bench_timing *timing = &result->timing;
    printf("%-*s  %-9s ", report->name_width, workload->name,
           result->kernel[0] ? result->kernel : "-");
    if (result->outcome == BENCH_OK) {
        printf("%11.1f %5.1f%% %8.4g %7.4g %8.1e %6.2f  %s", timing->median * 1e6,
               100 * (timing->most - timing->least) / timing->median,
               bench_flops(workload) / timing->median / 1e12,
               (double)bench_kv_bytes(workload) / timing->median / 1e9, result->accuracy.out_error,
               result->plan_seconds, result->settings);
        if (result->decode_base[0]) {
            printf("; decodes on %s", result->decode_base);
        }
        if (result->decode_base[0] && result->kv_splits > 0) {
            printf(", kv_splits=%d", result->kv_splits);
        }
        if (workload->dtype != report->dtype) {
            printf("; %s", oa_dtype_name(workload->dtype));
        }
        putchar('\n');
    } else {
        printf("%s: %s%s%s\n", outcome_names[result->outcome], result->settings,
               result->settings[0] ? ": " : "", result->cause.message);
    }
}

void bench_report_result(bench_report *report, const bench_workload *workload,
                         const bench_result *result) {
    if (report->as_json) {
        write_result(report, workload, result);
    } else {
        print_result(report, workload, result);
    }
    fflush(stdout);
}

void bench_report_end(bench_report *report) {
    if (report->as_json) {
        cli_json_end_array(&report->json);
        cli_json_end_object(&report->json);
    }
    fflush(stdout);
}
