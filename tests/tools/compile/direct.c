/* Calls the CPU forms of shapes.cu and edges.cu with no library, so that it builds for any
 * processor. Exits with 0 if all is right. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "references.h"

extern const struct evgpu_module_desc shapes_module, edges_module;

static int run_grid(const struct evgpu_module_desc *module, const char *name,
                    struct evgpu_grid grid, void *const *args)
{
    const struct evgpu_kernel_desc *kernel = module->kernels;
    int fault = 0;

    while (strcmp(kernel->name, name) != 0)
        kernel++;
    for (int axis = 1; axis < 3; axis++) {
        grid.blocks[axis] += !grid.blocks[axis];
        grid.threads[axis] += !grid.threads[axis];
    }
    for (uint32_t i = 0; i < grid.blocks[0] * grid.blocks[1] && !fault; i++)
        fault = kernel->cpu(&grid, (uint32_t[]){i % grid.blocks[0], i / grid.blocks[0], 0}, args);
    return fault;
}

int main(void)
{
    static _Alignas(256) uint32_t input[INPUT_WORDS];
    int wrong = 0;

    for (const struct shape *shape = shapes; shape < shapes + shape_count; shape++) {
        void *answer = calloc(shape->output_words, 4), *out = calloc(shape->output_words, 4);
        uint32_t *values = (uint32_t *)shape->values;
        void *args[] = {out, input, values, values + 1}, *two_sided[] = {out, input, input, values};

        make_input(input, shape->real);
        shape->answer(shape, answer, input);
        wrong |= run_grid(&shapes_module, shape->kernel, shape->grid,
                          shape->two_sided ? two_sided : args);
        wrong |= !agree(shape, shape->kernel, out, answer);
        free(answer);
        free(out);
    }
    for (int how = 0; how <= WAYS_TO_GO_WRONG; how++) {
        struct evgpu_grid grid = {.blocks = {3}, .threads = {64}};
        uint32_t out = 0;
        int fault = run_grid(&edges_module, "goes_wrong", grid, (void *[]){&out, &how});

        printf("goes_wrong %d: %s\n", how, fault ? edges_module.cpu_runtime->fault() : "no fault");
        wrong |= how < WAYS_TO_GO_WRONG ? !fault : fault || out != 3 * 64;
    }
    return wrong;
}
