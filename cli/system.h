/* Names the operating system, for bug reports. */
#ifndef CLI_SYSTEM_H
#define CLI_SYSTEM_H

#include <stddef.h>

/* Such as "Linux 6.1.0 x86_64". It leaves out the host's name. */
void cli_describe_system(char *text, size_t capacity);

#endif
