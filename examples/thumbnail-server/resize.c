/* The host's side of resize.cu: sizes, the EXIF orientations, and the two launches. */
#include "resize.h"

extern const struct evgpu_module_desc resize_module; /* by evgpu-compile */

/* What makes a stored picture upright: the flips, then the exchange of x and y. */
static const struct turn {
    bool flip_x, flip_y, transpose;
} turns[] = {
    [1] = {0, 0, 0}, [2] = {1, 0, 0}, [3] = {1, 1, 0}, [4] = {0, 1, 0},
    [5] = {0, 0, 1}, [6] = {0, 1, 1}, [7] = {1, 1, 1}, [8] = {1, 0, 1},
};

int resize_load(struct resizer *resizer, struct evgpu_device *device)
{
    struct evgpu_module *module;
    int status = evgpu_module_load(device, &resize_module, &module);

    if (status == 0) {
        resizer->shrink_rows = evgpu_module_kernel(module, "shrink_rows");
        resizer->shrink_columns = evgpu_module_kernel(module, "shrink_columns");
    }
    return status;
}

static struct shape turned(struct shape shape, unsigned orientation)
{
    if (turns[orientation].transpose)
        return (struct shape){shape.height, shape.width, shape.channels};
    return shape;
}

static uint32_t scaled(uint32_t side, uint32_t to, uint32_t from)
{
    uint32_t result = (side * to + from / 2) / from;

    return result ? result : 1;
}

/* A JPEG decodes much faster at 1/2, 1/4 or 1/8 of its size. That blurs a little, so it is kept for
 * large pictures, and leaves at least one and a half pixels each way for each of the thumbnail's.
 */
static uint32_t reduction_for(struct shape from, struct shape to)
{
    uint32_t reduction = (uint64_t)from.width * from.height > 1 << 20 ? 8 : 1;

    while (reduction > 1 && (2 * from.width < 3 * reduction * to.width ||
                             2 * from.height < 3 * reduction * to.height))
        reduction /= 2;
    return reduction;
}

struct resize resize_plan(struct shape stored, unsigned orientation, uint32_t max_width,
                          uint32_t max_height)
{
    struct shape whole = turned(stored, orientation), upright = whole;

    if (upright.width > max_width) {
        upright.width = max_width;
        upright.height = scaled(whole.height, max_width, whole.width);
    }
    if (upright.height > max_height) {
        upright.width = scaled(whole.width, max_height, whole.height);
        upright.height = max_height;
    }
    struct shape shrunk = turned(upright, orientation);
    uint32_t reduction = reduction_for(stored, shrunk);
    struct shape decoded = shape_reduced(stored, reduction);
    return (struct resize){stored, decoded, shrunk, upright, reduction, orientation};
}

size_t resize_scratch_bytes(const struct resize *resize)
{
    struct shape narrowed = {resize->shrunk.width, resize->decoded.height, resize->shrunk.channels};

    return shape_bytes(narrowed) * sizeof(uint16_t);
}

/* A thread for each pixel, and a row of blocks for each row. */
static struct evgpu_grid grid_for(uint32_t width, uint32_t height)
{
    return (struct evgpu_grid){.blocks = {(width + RESIZE_BLOCK - 1) / RESIZE_BLOCK, height},
                               .threads = {RESIZE_BLOCK}};
}

static uint64_t inverse_of(uint32_t side)
{
    return ((UINT64_C(1) << 48) + side - 1) / side;
}

void resize_add_steps(const struct resizer *resizer, struct evgpu_chain *chain,
                      const struct resize *resize, struct evgpu_buf *output,
                      struct evgpu_buf *input)
{
    struct shape from = resize->stored, to = resize->shrunk;
    struct turn turn = turns[resize->orientation];
    int32_t width = (int32_t)to.width, height = (int32_t)to.height;
    int32_t origin = 0, step_x = turn.transpose ? height : 1, step_y = turn.transpose ? 1 : width;

    if (turn.flip_x) {
        origin += (width - 1) * step_x;
        step_x = -step_x;
    }
    if (turn.flip_y) {
        origin += (height - 1) * step_y;
        step_y = -step_y;
    }

    /* The first kernel writes all of it. */
    struct evgpu_buf *narrow =
        evgpu_scratch(chain, EVGPU_BUF_DEVICE | EVGPU_BUF_UNCLEARED, resize_scratch_bytes(resize));
    struct evgpu_grid grid = grid_for(to.width, resize->decoded.height);
    uint32_t span = resize->reduction * to.width;
    uint64_t inverse = inverse_of(from.width);
    struct evgpu_arg rows[] = {EVGPU_OUT(narrow),          EVGPU_IN(input),
                               EVGPU_VALUE(from.width),    EVGPU_VALUE(to.width),
                               EVGPU_VALUE(span),          EVGPU_VALUE(resize->decoded.width),
                               EVGPU_VALUE(from.channels), EVGPU_VALUE(inverse)};
    evgpu_launch(chain, resizer->shrink_rows, &grid, rows, sizeof(rows) / sizeof(rows[0]));

    grid = grid_for(to.width, to.height);
    span = resize->reduction * to.height;
    inverse = inverse_of(from.height);
    struct evgpu_arg columns[] = {EVGPU_OUT(output),        EVGPU_IN(narrow),
                                  EVGPU_VALUE(from.height), EVGPU_VALUE(span),
                                  EVGPU_VALUE(to.width),    EVGPU_VALUE(to.channels),
                                  EVGPU_VALUE(inverse),     EVGPU_VALUE(origin),
                                  EVGPU_VALUE(step_x),      EVGPU_VALUE(step_y)};
    evgpu_launch(chain, resizer->shrink_columns, &grid, columns,
                 sizeof(columns) / sizeof(columns[0]));
}
