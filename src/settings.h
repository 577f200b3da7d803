/* A kernel's settings as text: "tile_q=128,tile_kv=64". */
#ifndef OA_SETTINGS_H
#define OA_SETTINGS_H

#include "backend.h"

/* Settings that `text`, which may be NULL, leaves out become OA_UNSET. */
oa_status oa_settings_parse(const oa_kernel *kernel, const char *text, oa_settings *settings,
                            oa_error *error);

void oa_settings_format(const oa_kernel *kernel, const oa_settings *settings, char *text,
                        size_t capacity);

#endif
