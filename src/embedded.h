/* Files compiled into the library by cmake/Embed.cmake. */
#ifndef OA_EMBEDDED_H
#define OA_EMBEDDED_H

#include <stddef.h>

/* A table of these ends in a NULL name. */
typedef struct oa_embedded_file {
    const char *name; /* without its folder */
    const void *data; /* aligned to 4 bytes, and followed by a zero byte */
    size_t bytes;
} oa_embedded_file;

#endif
