#include "tune_report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Backward has two kernels, so each of its settings starts with its pass. */
static void append_settings(bench_choice *choice, const char *pass, const char *settings) {
    while (*settings != '\0') {
        const size_t used = strlen(choice->settings);
        const size_t length = strcspn(settings, ",");
        snprintf(choice->settings + used, sizeof choice->settings - used, "%s%s%s%.*s",
                 used > 0 ? "," : "", pass ? pass : "", pass ? "." : "", (int)length, settings);
        settings += length + (settings[length] == ',');
    }
}

void bench_tuning_add(bench_tuning *tuning, const oa_tune_progress *progress) {
    const bool is_backward = bench_is_backward(tuning->workload);
    const bool starts_pass = strcmp(tuning->pass, progress->pass) != 0;
    /* Like oa_call_info, it gives prefill's settings for a call that also decodes. */
    const bool is_reported = is_backward || strcmp(progress->pass, "prefill") == 0 ||
                             bench_passes(tuning->workload) == OA_PASS_DECODE;
    if (starts_pass && is_reported) {
        snprintf(tuning->built_in.kernel, sizeof tuning->built_in.kernel, "%s", progress->kernel);
        append_settings(&tuning->built_in, is_backward ? progress->pass : NULL,
                        progress->kernel_settings);
    }
    snprintf(tuning->pass, sizeof tuning->pass, "%s", progress->pass);
    fprintf(stderr, "[%5.1f s] %s, %s: %s %s: ", progress->elapsed_seconds, tuning->workload->name,
            progress->pass, progress->kernel, progress->kernel_settings);
    if (progress->rejection) {
        fprintf(stderr, "rejected: %s\n", progress->rejection);
    } else {
        fprintf(stderr, "%.1f us, best %.1f\n", progress->seconds * 1e6,
                progress->best_seconds * 1e6);
    }
}

oa_status bench_tuning_list(bench_tuning *tuning, const oa_tune_progress *candidate,
                            oa_error *error) {
    bench_candidate *added = cli_allocate(1, sizeof *added, error);
    if (!added) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    snprintf(added->choice.kernel, sizeof added->choice.kernel, "%s", candidate->kernel);
    append_settings(&added->choice, bench_is_backward(tuning->workload) ? candidate->pass : NULL,
                    candidate->kernel_settings);
    added->seconds = candidate->seconds;
    *(tuning->last_candidate ? &tuning->last_candidate->next : &tuning->candidates) = added;
    tuning->last_candidate = added;
    return OA_OK;
}

void bench_tuning_destroy(bench_tuning *tuning) {
    while (tuning->candidates) {
        bench_candidate *first = tuning->candidates;
        tuning->candidates = first->next;
        free(first);
    }
}

static void write_choice(cli_json *json, const char *key, const bench_choice *choice,
                         double seconds) {
    cli_json_begin_object(json, key);
    cli_json_text(json, "kernel", choice->kernel);
    cli_json_text(json, "settings", choice->settings);
    cli_json_number(json, "seconds", seconds > 0 ? seconds : NAN);
    cli_json_end_object(json);
}

static void write_tuning(cli_json *json, const bench_tuning *tuning) {
    const oa_tune_info *info = &tuning->info;
    cli_json_begin_object(json, NULL);
    cli_json_text(json, "workload", tuning->workload->name);
    cli_json_text(json, "status", tuning->is_done ? "ok" : "failed");
    if (tuning->is_done) {
        write_choice(json, "default", &tuning->built_in, info->default_seconds);
        write_choice(json, "tuned", &tuning->winner, info->tuned_seconds);
        cli_json_number(json, "speedup", info->default_seconds / info->tuned_seconds);
        cli_json_count(json, "timed", info->timed);
        cli_json_count(json, "rejected", info->rejected);
        cli_json_count(json, "untried", info->untried);
        if (tuning->candidates) {
            cli_json_begin_array(json, "candidates");
            for (const bench_candidate *each = tuning->candidates; each; each = each->next) {
                write_choice(json, NULL, &each->choice, each->seconds);
            }
            cli_json_end_array(json);
        }
    } else {
        cli_json_text(json, "message", tuning->cause.message);
    }
    cli_json_end_object(json);
}

static void print_choice(const char *label, const bench_choice *choice, double seconds) {
    char time[32] = "no time";
    if (seconds > 0) {
        snprintf(time, sizeof time, "%.1f us", seconds * 1e6);
    }
    printf("  %-7s %14s  %s %s\n", label, time, choice->kernel, choice->settings);
}

static void print_tuning(const bench_tuning *tuning) {
    const oa_tune_info *info = &tuning->info;
    if (!tuning->is_done) {
        printf("%s: failed: %s\n", tuning->workload->name, tuning->cause.message);
        return;
    }
    printf("%s: %.3fx; %llu timed, %llu rejected, %llu untried\n", tuning->workload->name,
           info->default_seconds / info->tuned_seconds, (unsigned long long)info->timed,
           (unsigned long long)info->rejected, (unsigned long long)info->untried);
    print_choice("default", &tuning->built_in, info->default_seconds);
    print_choice("tuned", &tuning->winner, info->tuned_seconds);
    for (const bench_candidate *each = tuning->candidates; each; each = each->next) {
        print_choice("", &each->choice, each->seconds);
    }
}

void bench_tuning_report(bench_report *report, const bench_tuning *tuning) {
    if (report->as_json) {
        write_tuning(&report->json, tuning);
    } else {
        print_tuning(tuning);
    }
    fflush(stdout);
}
