#include "npy.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { LENGTH_OFFSET = NPY_MAGIC_BYTES + 2, HEADER_ALIGNMENT = 64, MAX_ELEMENT_BYTES = 16 };

static const unsigned char magic[NPY_MAGIC_BYTES] = {0x93, 'N', 'U', 'M', 'P', 'Y'};

static bool host_is_big_endian(void) {
    const uint16_t probe = 1;
    return *(const unsigned char *)&probe == 0;
}

/* ---- The header: a Python dict literal ---- */

typedef struct header_reader {
    const unsigned char *start; /* of the file */
    const unsigned char *at;
    const unsigned char *end;
    bool fortran_order;
    npy_array *array;
} header_reader;

/* A string from the header, cut short and made printable. */
typedef struct header_word {
    char text[32];
} header_word;

static void skip_space(header_reader *reader) {
    while (reader->at < reader->end && *reader->at != '\0' && strchr(" \t\r\n", *reader->at)) {
        reader->at++;
    }
}

static bool accept_token(header_reader *reader, const char *token) {
    const size_t length = strlen(token);
    skip_space(reader);
    if ((size_t)(reader->end - reader->at) < length || memcmp(reader->at, token, length) != 0) {
        return false;
    }
    reader->at += length;
    return true;
}

static oa_status expected(const header_reader *reader, const char *what, oa_error *error) {
    return CLI_BAD_INPUT(error, "damaged .npy header: expected %s at byte %td", what,
                         reader->at - reader->start);
}

static oa_status read_word(header_reader *reader, header_word *word, oa_error *error) {
    if (!accept_token(reader, "'") && !accept_token(reader, "\"")) {
        return expected(reader, "a string", error);
    }
    const unsigned char quote = reader->at[-1];
    *word = (header_word){0};
    for (size_t length = 0; reader->at < reader->end; length++) {
        const unsigned char next = *reader->at++;
        if (next == quote) {
            return OA_OK;
        }
        if (length < sizeof word->text - 1) {
            word->text[length] = (char)(next >= ' ' && next <= '~' ? next : '#');
        }
    }
    return expected(reader, "a closing quote", error);
}

static bool find_type(const char *code, npy_array *array) {
    static const struct {
        const char *code;
        npy_kind kind;
        size_t bytes;
    } types[] = {
        {"b1", NPY_BOOL, 1},     {"?", NPY_BOOL, 1},      {"i1", NPY_SIGNED, 1},
        {"i2", NPY_SIGNED, 2},   {"i4", NPY_SIGNED, 4},   {"i8", NPY_SIGNED, 8},
        {"u1", NPY_UNSIGNED, 1}, {"u2", NPY_UNSIGNED, 2}, {"u4", NPY_UNSIGNED, 4},
        {"u8", NPY_UNSIGNED, 8}, {"f2", NPY_FLOAT, 2},    {"f4", NPY_FLOAT, 4},
        {"f8", NPY_FLOAT, 8},    {"f12", NPY_FLOAT, 12},  {"f16", NPY_FLOAT, 16},
    };
    for (size_t i = 0; i < CLI_COUNT(types); i++) {
        /* The format does not say what a long double is. Like NumPy, take it to be the host's. */
        const bool on_host = types[i].bytes <= 8 || types[i].bytes == sizeof(long double);
        if (on_host && strcmp(code, types[i].code) == 0) {
            array->kind = types[i].kind;
            array->element_bytes = types[i].bytes;
            return true;
        }
    }
    return false;
}

static const char *describe_foreign_type(char letter) {
    switch (letter) {
        case 'c':
            return "complex numbers";
        case 'O':
            return "Python objects";
        case 'S':
        case 'U':
            return "strings";
        case 'M':
        case 'm':
            return "dates or times";
        case 'V':
            return "raw bytes (as NumPy saves bf16: save f32 instead)";
        default:
            return "an unknown type";
    }
}

static oa_status read_descr(header_reader *reader, oa_error *error) {
    static const char wanted[] = "only floats, integers and booleans can be read";
    if (accept_token(reader, "[") || accept_token(reader, "(")) {
        return CLI_BAD_INPUT(error, "the array has a structured dtype; %s", wanted);
    }
    header_word descr;
    CLI_TRY(read_word(reader, &descr, error));
    const char order = descr.text[0];
    const char *code = order != '\0' && strchr("<>|=", order) ? descr.text + 1 : descr.text;
    reader->array->swapped = order == (host_is_big_endian() ? '<' : '>');
    if (!find_type(code, reader->array)) {
        return CLI_BAD_INPUT(error, "the dtype '%s' holds %s; %s", descr.text,
                             describe_foreign_type(code[0]), wanted);
    }
    return OA_OK;
}

static oa_status read_fortran_order(header_reader *reader, oa_error *error) {
    reader->fortran_order = accept_token(reader, "True");
    if (!reader->fortran_order && !accept_token(reader, "False")) {
        return expected(reader, "True or False", error);
    }
    return OA_OK;
}

static oa_status read_extent(header_reader *reader, int64_t *extent, oa_error *error) {
    const unsigned char *first = reader->at;
    *extent = 0;
    for (; reader->at < reader->end && *reader->at >= '0' && *reader->at <= '9'; reader->at++) {
        const int digit = *reader->at - '0';
        if (*extent > (INT64_MAX - digit) / 10) {
            return CLI_BAD_INPUT(error, "damaged .npy header: an axis overflows 64 bits");
        }
        *extent = *extent * 10 + digit;
    }
    if (reader->at == first) {
        return expected(reader, "an axis length of 0 or more", error);
    }
    accept_token(reader, "L"); /* Python 2 wrote this suffix */
    return OA_OK;
}

static oa_status read_shape(header_reader *reader, oa_error *error) {
    npy_array *array = reader->array;
    if (!accept_token(reader, "(")) {
        return expected(reader, "a tuple", error);
    }
    bool separated = true;
    while (!accept_token(reader, ")")) {
        if (!separated) {
            return expected(reader, "',' or ')'", error);
        }
        int64_t extent = 0;
        CLI_TRY(read_extent(reader, &extent, error));
        memmove(array->shape, array->shape + 1, (NPY_MAX_RANK - 1) * sizeof extent);
        array->shape[NPY_MAX_RANK - 1] = extent;
        if (++array->rank > NPY_MAX_RANK) {
            return CLI_BAD_INPUT(error, "the array has more than %d axes", NPY_MAX_RANK);
        }
        separated = accept_token(reader, ",");
    }
    return OA_OK;
}

static const struct {
    const char *key;
    oa_status (*read)(header_reader *reader, oa_error *error);
} header_fields[] = {
    {"descr", read_descr}, {"fortran_order", read_fortran_order}, {"shape", read_shape}};

static oa_status read_field(header_reader *reader, bool *seen, oa_error *error) {
    header_word key;
    CLI_TRY(read_word(reader, &key, error));
    if (!accept_token(reader, ":")) {
        return expected(reader, "':'", error);
    }
    for (size_t i = 0; i < CLI_COUNT(header_fields); i++) {
        if (strcmp(key.text, header_fields[i].key) == 0 && !seen[i]) {
            seen[i] = true;
            return header_fields[i].read(reader, error);
        }
    }
    return CLI_BAD_INPUT(error, "damaged .npy header: unknown or repeated key '%s'", key.text);
}

static oa_status read_header(header_reader *reader, oa_error *error) {
    if (!accept_token(reader, "{")) {
        return expected(reader, "'{'", error);
    }
    bool seen[CLI_COUNT(header_fields)] = {false};
    bool separated = true;
    while (!accept_token(reader, "}")) {
        if (!separated) {
            return expected(reader, "',' or '}'", error);
        }
        CLI_TRY(read_field(reader, seen, error));
        separated = accept_token(reader, ",");
    }
    for (size_t i = 0; i < CLI_COUNT(header_fields); i++) {
        if (!seen[i]) {
            return CLI_BAD_INPUT(error, "damaged .npy header: no '%s'", header_fields[i].key);
        }
    }
    skip_space(reader);
    return reader->at == reader->end ? OA_OK : expected(reader, "only padding", error);
}

/* ---- The file ---- */

bool npy_has_magic(const void *bytes, size_t size) {
    return size >= sizeof magic && memcmp(bytes, magic, sizeof magic) == 0;
}

static oa_status check_magic(const unsigned char *bytes, size_t size, oa_error *error) {
    if (npy_has_magic(bytes, size)) {
        return OA_OK;
    }
    if (size == 0) {
        return CLI_BAD_INPUT(error, "the file is empty, so it is not a .npy file");
    }
    if (size >= 2 && bytes[0] == 'P' && bytes[1] == 'K') {
        return CLI_BAD_INPUT(error, "a zip archive such as .npz or .pt, not a .npy file");
    }
    return CLI_BAD_INPUT(error, "not a .npy file: it lacks the magic string \\x93NUMPY");
}

static oa_status find_header(const unsigned char *bytes, size_t size, header_reader *reader,
                             oa_error *error) {
    CLI_TRY(check_magic(bytes, size, error));
    const unsigned char *version = bytes + NPY_MAGIC_BYTES;
    const size_t start = LENGTH_OFFSET + (size > NPY_MAGIC_BYTES && version[0] == 1 ? 2U : 4U);
    if (size < start) {
        return CLI_BAD_INPUT(error, "truncated: the file ends after %zu bytes, before its header",
                             size);
    }
    if (version[0] < 1 || version[0] > 3 || version[1] != 0) {
        return CLI_BAD_INPUT(error, ".npy version %d.%d is not 1.0, 2.0 or 3.0", version[0],
                             version[1]);
    }
    size_t length = 0;
    for (size_t i = start; i > LENGTH_OFFSET; i--) {
        length = length << 8 | bytes[i - 1];
    }
    if (length > size - start) {
        return CLI_BAD_INPUT(error, "truncated: the header has %zu bytes, and the file holds %zu",
                             length, size - start);
    }
    reader->start = bytes;
    reader->at = bytes + start;
    reader->end = reader->at + length;
    return OA_OK;
}

/* Empty axes count as 1 here, so that no product of extents can overflow later either. */
static oa_status lay_out(npy_array *array, bool fortran_order, oa_error *error) {
    int64_t stride = (int64_t)array->element_bytes;
    array->count = 1;
    for (int i = 0; i < NPY_MAX_RANK; i++) {
        const int axis = fortran_order ? i : NPY_MAX_RANK - 1 - i;
        const int64_t extent = array->shape[axis] > 0 ? array->shape[axis] : 1;
        if (stride > INT64_MAX / MAX_ELEMENT_BYTES / extent) {
            return CLI_BAD_INPUT(error, "the size of the shape %s overflows",
                                 npy_format_shape(array->shape, array->rank).text);
        }
        array->strides[axis] = stride;
        stride *= extent;
        array->count *= (uint64_t)array->shape[axis];
    }
    return OA_OK;
}

oa_status npy_parse(const void *bytes, size_t size, npy_array *array, oa_error *error) {
    *array = (npy_array){.shape = {1, 1, 1, 1}};
    header_reader reader = {.array = array};
    CLI_TRY(find_header(bytes, size, &reader, error));
    CLI_TRY(read_header(&reader, error));
    CLI_TRY(lay_out(array, reader.fortran_order, error));
    const uint64_t needed = array->count * array->element_bytes;
    const uint64_t present = size - (size_t)(reader.end - reader.start);
    if (present != needed) {
        return CLI_BAD_INPUT(
            error, "%s: the shape %s needs %" PRIu64 " bytes of data, and the file holds %" PRIu64,
            present < needed ? "truncated" : "trailing bytes",
            npy_format_shape(array->shape, array->rank).text, needed, present);
    }
    array->data = reader.end;
    return OA_OK;
}

/* ---- Elements ---- */

typedef union element {
    unsigned char bytes[MAX_ELEMENT_BYTES];
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
    long double extended;
} element;

static double integer_rounded_to_odd(uint64_t value) {
    double scale = 1;
    while (value >> DBL_MANT_DIG != 0) {
        value = value >> 1 | (value & 1);
        scale *= 2;
    }
    return (double)value * scale;
}

static double extended_rounded_to_odd(long double value) {
    if (isfinite(value) && fabsl(value) > DBL_MAX) {
        return value > 0 ? DBL_MAX : -DBL_MAX;
    }
    const element nearest = {.f64 = (double)value};
    if (!isfinite(value) || nearest.f64 == value || nearest.u64 % 2 == 1) {
        return nearest.f64;
    }
    return nextafter(nearest.f64, value > nearest.f64 ? INFINITY : -INFINITY);
}

static double float_value(const element *raw, size_t bytes) {
    double value = 0;
    switch (bytes) {
        case 2:
            oa_convert(&value, OA_F64, raw->bytes, OA_F16, 1, NULL);
            return value;
        case 4:
            return raw->f32;
        case 8:
            return raw->f64;
        default:
            return extended_rounded_to_odd(raw->extended);
    }
}

static uint64_t integer_bits(const element *raw, size_t bytes) {
    switch (bytes) {
        case 1:
            return raw->u8;
        case 2:
            return raw->u16;
        case 4:
            return raw->u32;
        default:
            return raw->u64;
    }
}

static double element_value(const npy_array *array, const unsigned char *from) {
    const size_t bytes = array->element_bytes;
    element raw = {{0}};
    for (size_t i = 0; i < bytes; i++) {
        raw.bytes[i] = from[array->swapped ? bytes - 1 - i : i];
    }
    if (array->kind == NPY_FLOAT) {
        return float_value(&raw, bytes);
    }
    const uint64_t bits = integer_bits(&raw, bytes);
    if (array->kind == NPY_BOOL) {
        return bits != 0;
    }
    const uint64_t sign = (uint64_t)1 << (8 * bytes - 1) % 64;
    if (array->kind == NPY_SIGNED && bits >= sign) {
        return -integer_rounded_to_odd(sign - (bits - sign));
    }
    return integer_rounded_to_odd(bits);
}

void npy_read_row(const npy_array *array, uint64_t row, double *to) {
    const unsigned char *from = array->data;
    for (int axis = NPY_MAX_RANK - 2; axis >= 0; axis--) {
        from += row % (uint64_t)array->shape[axis] * (uint64_t)array->strides[axis];
        row /= (uint64_t)array->shape[axis];
    }
    for (int64_t i = 0; i < array->shape[NPY_MAX_RANK - 1]; i++) {
        to[i] = element_value(array, from + i * array->strides[NPY_MAX_RANK - 1]);
    }
}

/* ---- Writing ---- */

npy_shape_text npy_format_shape(const int64_t shape[NPY_MAX_RANK], int rank) {
    npy_shape_text result = {"("};
    size_t length = 1;
    for (int axis = NPY_MAX_RANK - rank; axis < NPY_MAX_RANK; axis++) {
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                                   length > 1 ? ", " : "", shape[axis]);
    }
    snprintf(result.text + length, sizeof result.text - length, "%s", rank == 1 ? ",)" : ")");
    return result;
}

npy_shape_text npy_format_index(const npy_array *array, uint64_t row, int64_t column) {
    int64_t index[NPY_MAX_RANK] = {[NPY_MAX_RANK - 1] = column};
    for (int axis = NPY_MAX_RANK - 2; axis >= 0; axis--) {
        index[axis] = (int64_t)(row % (uint64_t)array->shape[axis]);
        row /= (uint64_t)array->shape[axis];
    }
    return npy_format_shape(index, array->rank);
}

size_t npy_write_f32_header(const int64_t shape[NPY_MAX_RANK], int rank,
                            unsigned char header[NPY_MAX_WRITTEN_HEADER]) {
    const size_t start = LENGTH_OFFSET + 2;
    size_t end = start;
    end += (size_t)snprintf((char *)header + start, NPY_MAX_WRITTEN_HEADER - start,
                            "{'descr': '%cf4', 'fortran_order': False, 'shape': %s, }",
                            host_is_big_endian() ? '>' : '<', npy_format_shape(shape, rank).text);
    while ((end + 1) % HEADER_ALIGNMENT != 0) {
        header[end++] = ' ';
    }
    header[end++] = '\n';
    const unsigned char version_and_length[] = {1, 0, (unsigned char)(end - start), 0};
    memcpy(header, magic, sizeof magic);
    memcpy(header + sizeof magic, version_and_length, sizeof version_and_length);
    return end;
}
