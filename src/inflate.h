/* Unpacks what cmake/Embed.cmake compresses. The library links nothing, and so not zlib. */
#ifndef OA_INFLATE_H
#define OA_INFLATE_H

#include "omniattn/omniattn.h"

/* `from` is a gzip file without its header: a deflate stream (RFC 1951), its checksum and its
 * length. `*to` is for oa_release, and NULL on failure. */
oa_status oa_inflate(const oa_allocator *allocator, const void *from, size_t from_bytes, void **to,
                     size_t *to_bytes, oa_error *error);

#endif
