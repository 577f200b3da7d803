/* The subcommands. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "options.h"

typedef struct cli_command {
    const char *name;
    const char *usage; /* what follows the name */
    const char *summary;
    const cli_option *options;
    oa_status (*run)(char **arguments, oa_error *error); /* `arguments` ends with NULL */
} cli_command;

extern const cli_command cli_devices_command;
extern const cli_command cli_run_command;
extern const cli_command cli_mask_command;
extern const cli_command cli_bench_command;
extern const cli_command cli_tune_command;
extern const cli_command cli_check_command;

#endif
