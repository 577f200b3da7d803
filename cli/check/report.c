#include "report.h"

#include <stdio.h>
#include <string.h>

#include "system.h"

enum { JSON_FORMAT = 1, LINE_WIDTH = 100 };

static const char *const outcome_names[CHECK_OUTCOMES] = {"passed", "failed", "declined",
                                                          "not_run"};

static const char *pass_name(oa_pass pass) {
    switch (pass) {
        case OA_PASS_PREFILL:
            return "prefill";
        case OA_PASS_DECODE:
            return "decode";
        case OA_PASS_BACKWARD:
            return "backward";
        default:
            return "merge";
    }
}

static void end_line(check_report *report) {
    if (report->column > 0) {
        putchar('\n');
    }
    report->column = 0;
}

static void print_note(check_report *report, const char *label, const char *text) {
    end_line(report);
    printf("    %s: %s\n", label, text);
}

static void write_log(check_report *report) {
    cli_json_lines(&report->json, "log", report->log);
    report->log[0] = '\0';
}

void check_report_begin(check_report *report) {
    char system[256];
    cli_describe_system(system, sizeof system);
    if (report->as_json) {
        report->json = cli_json_begin_report(JSON_FORMAT);
        cli_json_text(&report->json, "system", system);
    } else {
        printf("omniattn %s on %s\n", oa_version(), system);
    }
    fflush(stdout);
}

void check_report_log(void *user, oa_log_level level, const char *message) {
    check_report *report = user;
    if (level == OA_LOG_INFO && !report->verbose) {
        return;
    }
    report->warnings += level != OA_LOG_INFO;
    if (report->as_json) {
        const size_t used = strlen(report->log);
        snprintf(report->log + used, sizeof report->log - used, "%s: %s\n", cli_level_name(level),
                 message);
    } else {
        print_note(report, cli_level_name(level), message);
        fflush(stdout);
    }
}

void check_report_device(check_report *report, const cli_device *device) {
    if (report->as_json) {
        if (device) {
            cli_device_write_json(device, &report->json, "device");
        } else {
            cli_json_text(&report->json, "device", NULL);
        }
        write_log(report);
        cli_json_begin_array(&report->json, "runs");
    } else if (device) {
        cli_device_print(device);
        putchar('\n');
    }
}

static void begin_json_run(check_report *report, const check_run *run) {
    cli_json_begin_object(&report->json, NULL);
    cli_json_text(&report->json, "case", run->test->name);
    cli_json_text(&report->json, "pass", pass_name(run->pass));
    cli_json_text(&report->json, "kernel", run->kernel);
}

static void end_json_run(check_report *report, const check_run *run) {
    cli_json *json = &report->json;
    cli_json_text(json, "outcome", outcome_names[run->outcome]);
    cli_json_text(json, "reason", run->outcome == CHECK_PASSED ? NULL : run->cause.message);
    cli_json_text(json, "kernel_settings", run->settings);
    cli_json_number(json, "error_share", run->error_share);
    cli_json_number(json, "seconds", run->seconds);
    write_log(report);
    cli_json_end_object(json);
}

/* Goes on with the line of this case and pass, or starts one. */
static void name_run(check_report *report, const check_run *run) {
    if (report->column == 0 || report->line_case != run->test || report->line_pass != run->pass) {
        end_line(report);
        report->column = printf("%-20s %-8s", run->test->name, pass_name(run->pass));
        report->line_case = run->test;
        report->line_pass = run->pass;
    }
    printf("  %s", run->kernel ? run->kernel : "utility");
}

void check_report_start(check_report *report, const check_run *run) {
    if (report->as_json) {
        begin_json_run(report, run);
    } else {
        name_run(report, run);
    }
    fflush(stdout);
}

void check_report_outcome(check_report *report, const check_run *run, bool explains) {
    static const char *const words[] = {"ok", "FAILED", "-"};
    report->counts[run->outcome]++;
    if (report->as_json) {
        end_json_run(report, run);
        return;
    }
    if (report->column == 0) { /* the log has broken the line */
        name_run(report, run);
    }
    printf(" %s", words[run->outcome]);
    if (run->outcome == CHECK_FAILED) {
        print_note(report, "fault", run->cause.message);
        if (run->settings[0] != '\0') {
            print_note(report, "settings", run->settings);
        }
    } else if (run->outcome == CHECK_DECLINED && (explains || report->verbose)) {
        print_note(report, "declined", run->cause.message);
    }
}

void check_report_not_run(check_report *report, const check_run *run) {
    report->counts[CHECK_NOT_RUN]++;
    if (report->as_json) {
        begin_json_run(report, run);
        end_json_run(report, run);
        return;
    }
    if (run->test == report->last_not_run) {
        return;
    }
    if (!report->last_not_run) {
        end_line(report);
        report->column = printf("\nNot run, or not on every kernel, since %s:", run->cause.message);
    }
    if (report->column + (int)strlen(run->test->name) >= LINE_WIDTH) {
        end_line(report);
        report->column = printf("   ");
    }
    report->column += printf(" %s", run->test->name);
    report->last_not_run = run->test;
}

void check_report_end(check_report *report, double seconds) {
    const size_t *counts = report->counts;
    if (!report->as_json) {
        end_line(report);
        printf("\n%zu passed, %zu failed, %zu declined (-) and %zu not run, in %.0f s\n",
               counts[CHECK_PASSED], counts[CHECK_FAILED], counts[CHECK_DECLINED],
               counts[CHECK_NOT_RUN], seconds);
        fflush(stdout);
        return;
    }
    cli_json_end_array(&report->json);
    for (size_t outcome = 0; outcome < CHECK_OUTCOMES; outcome++) {
        cli_json_count(&report->json, outcome_names[outcome], counts[outcome]);
    }
    cli_json_number(&report->json, "seconds", seconds);
    cli_json_end_object(&report->json);
    fflush(stdout);
}

void check_report_list(bool as_json) {
    if (!as_json) {
        for (const check_case *test = check_cases; test->name; test++) {
            puts(test->name);
        }
        return;
    }
    cli_json json = cli_json_begin_report(JSON_FORMAT);
    cli_json_begin_array(&json, "cases");
    for (const check_case *test = check_cases; test->name; test++) {
        cli_json_text(&json, NULL, test->name);
    }
    cli_json_end_array(&json);
    cli_json_end_object(&json);
}
