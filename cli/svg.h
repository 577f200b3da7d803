/* A picture of a mask, under 2 MB whatever the mask's size. */
#ifndef CLI_SVG_H
#define CLI_SVG_H

#include "failure.h"

/* `*svg` is for free(), even after a failure. */
oa_status cli_svg_draw(const oa_mask *mask, const char *title, const char *caption, void **svg,
                       size_t *bytes, oa_error *error);

#endif
