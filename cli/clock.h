/* Times steps on the host. */
#ifndef CLI_CLOCK_H
#define CLI_CLOCK_H

double cli_wall_seconds(void);

/* For under a second. */
void cli_sleep(double seconds);

#endif
