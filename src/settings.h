/* A kernel's settings as text: "tile_q=128,tile_kv=64". */
#ifndef OA_SETTINGS_H
#define OA_SETTINGS_H

#include "backend.h"

/* Settings that `text`, which may be NULL, leaves out become OA_UNSET. */
oa_status oa_settings_parse(const oa_kernel *kernel, const char *text, oa_settings *settings,
                            oa_error *error);

void oa_settings_format(const oa_kernel *kernel, const oa_settings *settings, char *text,
                        size_t capacity);

/* Copies the settings of one of a plan's kernels: those that start with `prefix`, without it. An
 * empty prefix takes those that have neither of backward's, and NULL takes all. */
oa_status oa_settings_select(const char *text, const char *prefix, char *selected, size_t capacity,
                             oa_error *error);

#endif
