/* Unpacks files that the build compressed, whole and damaged. They make all three kinds of block.
 */
#include "inflate.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "allocator.h"
#include "embedded.h"

extern const oa_embedded_file plain_files[];
extern const oa_embedded_file compressed_files[];

enum { LENGTH_BYTES = 4, DAMAGED_BYTES = 160 };

static oa_status unpack(const void *from, size_t from_bytes, const oa_embedded_file *plain) {
    void *bytes = NULL;
    size_t count = 0;
    oa_status status = oa_inflate(NULL, from, from_bytes, &bytes, &count, NULL);
    if (status == OA_OK && (count != plain->bytes || memcmp(bytes, plain->data, count) != 0)) {
        status = OA_ERROR_DRIVER;
    }
    oa_release(bytes);
    return status;
}

/* Some bits are only padding. A flip in any other must be noticed. */
static bool survives_flips(const oa_embedded_file *file, const oa_embedded_file *plain) {
    unsigned char *copy = malloc(file->bytes); /* of its exact size, for the sanitizers */
    bool passed = copy != NULL;
    size_t noticed = 0;
    size_t bit = 0;
    for (; passed && bit / 8 < DAMAGED_BYTES && bit / 8 + LENGTH_BYTES < file->bytes; bit++) {
        memcpy(copy, file->data, file->bytes);
        copy[bit / 8] ^= (unsigned char)(1U << bit % 8);
        const oa_status status = unpack(copy, file->bytes, plain);
        noticed += status == OA_ERROR_DAMAGED_DATA;
        passed = status == OA_OK || status == OA_ERROR_DAMAGED_DATA;
    }
    free(copy);
    return passed && noticed > bit / 2;
}

int main(void) {
    unsigned block_kinds = 0;
    for (size_t i = 0; plain_files[i].name != NULL; i++) {
        const oa_embedded_file *file = &compressed_files[i];
        block_kinds |= 1U << (*(const unsigned char *)file->data >> 1 & 3);
        if (unpack(file->data, file->bytes, &plain_files[i]) != OA_OK ||
            unpack(file->data, LENGTH_BYTES, &plain_files[i]) != OA_ERROR_DAMAGED_DATA ||
            !survives_flips(file, &plain_files[i])) {
            printf("%s failed\n", file->name);
            return EXIT_FAILURE;
        }
    }
    printf("kinds of block, as bits: %u\n", block_kinds);
    return block_kinds == 7 ? EXIT_SUCCESS : EXIT_FAILURE;
}
