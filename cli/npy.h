/* NumPy's .npy format, versions 1 to 3, for arrays of floats, integers and booleans. */
#ifndef CLI_NPY_H
#define CLI_NPY_H

#include "failure.h"

enum { NPY_MAX_RANK = 4, NPY_MAGIC_BYTES = 6, NPY_MAX_WRITTEN_HEADER = 192 };

typedef enum npy_kind { NPY_FLOAT, NPY_SIGNED, NPY_UNSIGNED, NPY_BOOL } npy_kind;

/* A view of a file's bytes. An array of lower rank has leading axes of 1. */
typedef struct npy_array {
    npy_kind kind;
    size_t element_bytes;
    bool swapped; /* the byte order is not the host's */
    int rank;
    int64_t shape[NPY_MAX_RANK];
    int64_t strides[NPY_MAX_RANK]; /* in bytes */
    uint64_t count;
    const unsigned char *data; /* not aligned */
} npy_array;

bool npy_has_magic(const void *bytes, size_t size);

/* Accepts only a whole file: a header, and exactly the data that it declares. */
oa_status npy_parse(const void *bytes, size_t size, npy_array *array, oa_error *error);

/* Reads `row`, counted over the first three axes in C order, into shape[3] doubles. What a double
 * cannot hold is rounded to odd and stays finite, so that rounding the result to a narrower type
 * equals rounding the element once. */
void npy_read_row(const npy_array *array, uint64_t row, double *to);

/* Such as "(2, 3)", "(5,)" or "()", from the last `rank` of the four axes. */
typedef struct npy_shape_text {
    char text[96];
} npy_shape_text;
npy_shape_text npy_format_shape(const int64_t shape[NPY_MAX_RANK], int rank);
/* Likewise the index of an element, whose row counts as in npy_read_row. */
npy_shape_text npy_format_index(const npy_array *array, uint64_t row, int64_t column);

/* The header for host floats in C order. Returns its length. */
size_t npy_write_f32_header(const int64_t shape[NPY_MAX_RANK], int rank,
                            unsigned char header[NPY_MAX_WRITTEN_HEADER]);

#endif
