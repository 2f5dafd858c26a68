/* Finds tensors in the file's header, and deals out the weights' buffer. */
#include "plan.h"

#include "folder.h"

#include <stdlib.h>
#include <unistd.h>

enum { MAX_NAME = 256, ALIGNMENT = 256 };

bool plan_open(struct plan *plan, const char *folder, enum layout layout, struct why *why)
{
    int fd = folder_open(folder, SAFETENSORS, why);

    *plan = (struct plan){.fd = fd, .layout = layout, .why = why};
    if (fd >= 0)
        fstat(fd, &plan->status);
    plan->failed =
        fd < 0 || !safetensors_read(&plan->header, fd, (uint64_t)plan->status.st_size, why);
    return !plan->failed;
}

void plan_close(struct plan *plan)
{
    if (plan->fd >= 0)
        close(plan->fd);
    json_decref(plan->header.header);
    free(plan->placements);
    *plan = (struct plan){.fd = -1};
}

bool plan_has(const struct plan *plan, const char *name, ...)
{
    char text[MAX_NAME];
    va_list args;

    va_start(args, name);
    vsnprintf(text, sizeof(text), name, args);
    va_end(args);
    return safetensors_has(&plan->header, text);
}

void plan_add(struct plan *plan, uint32_t rows, uint32_t columns, const char *name, ...)
{
    struct placement *grown;
    struct tensor tensor;
    char text[MAX_NAME];
    va_list args;

    va_start(args, name);
    vsnprintf(text, sizeof(text), name, args);
    va_end(args);
    if (plan->failed || !safetensors_find(&plan->header, text, rows, columns, &tensor, plan->why)) {
        plan->failed = true;
    } else if (!(grown = reallocarray(plan->placements, plan->count + 1, sizeof(*grown)))) {
        explain(plan->why, "out of memory");
        plan->failed = true;
    } else {
        plan->placements = grown;
        plan->placements[plan->count++] = (struct placement){.tensor = tensor};
    }
}

static size_t round_up(size_t count, size_t unit)
{
    return (count + unit - 1) / unit * unit;
}

static struct matrix end_array(struct plan *plan, enum layout layout)
{
    struct matrix array = {.extent.offset = plan->size};

    for (size_t i = plan->placed; i < plan->count; i++) {
        const struct tensor *tensor = &plan->placements[i].tensor;

        plan->placements[i].conversion =
            (struct conversion){tensor->format, layout, array.outputs, tensor->columns};
        array.inputs = tensor->columns;
        array.outputs += tensor->rows;
    }
    array.extent.size = round_up(array.outputs, layout == LAYOUT_PANELS ? PANEL_ROWS : 1) *
                        array.inputs * (layout == LAYOUT_HALVES ? 2 : sizeof(float));
    plan->size += round_up(array.extent.size, ALIGNMENT);
    while (plan->placed < plan->count)
        plan->placements[plan->placed++].extent = array.extent;
    return array;
}

struct extent plan_floats(struct plan *plan)
{
    return end_array(plan, LAYOUT_FLOATS).extent;
}

struct matrix plan_matrix(struct plan *plan)
{
    return end_array(plan, plan->layout);
}
