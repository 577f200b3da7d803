/* The checksum of stored data. */
#ifndef OA_CRC32_H
#define OA_CRC32_H

#include <stddef.h>
#include <stdint.h>

/* The CRC-32 of zlib and PNG. */
uint32_t oa_crc32(const void *data, size_t bytes);

#endif
