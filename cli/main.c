#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "mask_options.h"

static const cli_command *const commands[] = {&cli_devices_command, &cli_run_command,
                                              &cli_mask_command,    &cli_bench_command,
                                              &cli_tune_command,    &cli_check_command};

static bool is_help(const char *argument) {
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static void print_overview(FILE *stream) {
    fputs("usage: omniattn COMMAND [OPTION]...\n\n", stream);
    for (size_t i = 0; i < CLI_COUNT(commands); i++) {
        fprintf(stream, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    }
    fputs(
        "  --version  Print the version.\n\n"
        "`omniattn COMMAND --help` lists a command's options.\n"
        "Exit status: 0 for success, 2 for bad input, 1 for any other failure.\n",
        stream);
}

static oa_status run_command(const cli_command *command, char **arguments, oa_error *error) {
    for (char **argument = arguments; *argument; argument++) {
        if (is_help(*argument)) {
            printf("usage: omniattn %s %s\n\n%s\n\n", command->name, command->usage,
                   command->summary);
            cli_print_options(command->options);
            return OA_OK;
        }
    }
    return command->run(arguments, error);
}

static oa_status dispatch(char **arguments, oa_error *error) {
    const char *name = arguments[0];
    if (is_help(name) || strcmp(name, "help") == 0) {
        print_overview(stdout);
        return OA_OK;
    }
    if (strcmp(name, "--version") == 0) {
        printf("omniattn %s\n", oa_version());
        return OA_OK;
    }
    for (size_t i = 0; i < CLI_COUNT(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0) {
            return run_command(commands[i], arguments + 1, error);
        }
    }
    return CLI_BAD_INPUT(error, "unknown command '%s'; --help lists the commands", name);
}

/* The library names its field for the memory budget, and the command names its option. */
static void print_failure(const oa_error *error) {
    static const char field[] = "max_bytes";
    const char *text = error->message;
    const char *at = error->status == OA_ERROR_OVER_BUDGET ? strstr(text, field) : NULL;
    if (at) {
        fprintf(stderr, "omniattn: %.*s" CLI_BUDGET_OPTION "%s\n", (int)(at - text), text,
                at + strlen(field));
    } else {
        fprintf(stderr, "omniattn: %s\n", text);
    }
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return cli_exit_code(OA_ERROR_INVALID_ARGUMENT);
    }
    oa_error error = {0};
    oa_status status = dispatch(argv + 1, &error);
    if (status == OA_OK) {
        status = cli_flush_stdout(&error);
    }
    if (status != OA_OK) {
        print_failure(&error);
    }
    return cli_exit_code(status);
}
