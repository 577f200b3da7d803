/* The names of values: built in, given as inputs, or defined in the text. */
#ifndef OA_EXPR_NAMES_H
#define OA_EXPR_NAMES_H

#include "expr/ir.h"
#include "expr/text.h"

typedef enum oa_name_kind {
    OA_NAME_UNKNOWN,
    OA_NAME_BUILT_IN,
    OA_NAME_INPUT,
    OA_NAME_DEFINED
} oa_name_kind;

typedef struct oa_expr_name {
    oa_expr_span span;
    oa_name_kind kind;
    oa_expr_node node; /* a load's still lacks its operands */
} oa_expr_name;

typedef struct oa_expr_names {
    oa_expr_name *slots; /* open-addressed */
    size_t slot_count;
    const oa_expr_input *inputs;
    size_t input_count;
} oa_expr_names;

/* Enters the built-in names and the checked inputs. The table must be freed even if this fails. */
oa_status oa_expr_names_init(oa_expr_names *names, const oa_expr_input *inputs, size_t input_count,
                             size_t max_definitions, const oa_allocator *allocator,
                             oa_error *error);
void oa_expr_names_free(oa_expr_names *names);

/* The name's entry, or else the unknown one for a definition to fill. */
oa_expr_name *oa_expr_names_find(const oa_expr_names *names, oa_expr_span span);

/* What to write for a word or symbol of another language, such as "and"; NULL if it is none. */
const char *oa_expr_advice(oa_expr_span span);

/* Appends the names that there are, other than definitions, as a list for a message. */
void oa_expr_names_list(const oa_expr_names *names, char *list, size_t capacity);

#endif
