/* What elements.cu and the host agree on: how numbers lie in a file and on a device. */
#ifndef ELEMENTS_H
#define ELEMENTS_H

#include <stddef.h>
#include <stdint.h>

/* Of a tensor in a file. */
enum { FORMAT_F32, FORMAT_F16, FORMAT_BF16, FORMATS };

/* Of weights on a device. */
enum layout {
    LAYOUT_FLOATS, /* row by row, as in the file */
    LAYOUT_HALVES, /* the same, in half precision */
    LAYOUT_PANELS  /* floats; each PANEL_ROWS rows are transposed, and the last padded with zeros */
};

enum { PANEL_ROWS = 64, ELEMENT_THREADS = 256 /* of a block */ };

/* A tensor's rows become those of an array, from first_row on. */
struct conversion {
    uint32_t format, layout;
    uint32_t first_row, columns;
};

#endif
