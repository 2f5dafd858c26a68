/* Matrix products by cuBLAS and oneDNN. Steps are added on the loop; cuBLAS is called on a device's
 * thread for library calls, and oneDNN on the threads that run the CPU device's launches. */
#include "config.h"

#include "products.h"

#include "launch.h"

#include <dlfcn.h>
#include <evgpu/cuda_interop.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#ifdef HAVE_CUBLAS
#include <cublas_v2.h>
#endif
#ifdef HAVE_DNNL
#include <dnnl.h>
#endif

extern const struct evgpu_module_desc elements_module;

#define QUOTED(text) #text
#define TEXT_OF(macro) QUOTED(macro)

/* A struct of a library's functions, and the code that fills in `library` from `handle`. */
#define MEMBER(name) __typeof__(name) *(name);
#define LOOK_UP(name) &&(library->name = (__typeof__(name) *)dlsym(handle, TEXT_OF(name)))

static struct evgpu_grid grid_of_elements(uint32_t rows, uint32_t columns)
{
    return (struct evgpu_grid){.blocks = {rows, blocks_for(columns, ELEMENT_THREADS)},
                               .threads = {ELEMENT_THREADS}};
}

void products_convert(struct evgpu_chain *chain, const struct products *products,
                      struct evgpu_arg array, struct evgpu_arg tensor, uint32_t rows,
                      struct conversion conversion)
{
    struct evgpu_grid grid = grid_of_elements(rows, conversion.columns);

    LAUNCH(chain, products->convert, grid, array, tensor, EVGPU_VALUE(conversion));
}

/* ---- cuBLAS ---- */

/* What NVIDIA recommends for Hopper and later. It is the end of a workspace buffer, whose start
 * holds x in half precision. */
enum { BLAS_WORKSPACE = 32 << 20, BLAS_ALIGNMENT = 256 };

struct gemm {
    size_t workspace_offset;
    uint32_t rows, inputs, outputs;
    bool half, adds;
};

static struct why cublas_trouble = {"this program was built without cuBLAS's headers"};

#ifdef HAVE_CUBLAS

#define CUBLAS_FUNCTIONS(X) \
    X(cublasCreate)         \
                            \
    X(cublasSetStream) X(cublasSetWorkspace) X(cublasGemmEx) X(cublasGetStatusString)

static struct cublas {
    CUBLAS_FUNCTIONS(MEMBER)
} cublas;

/* A device calls all its functions on one thread, so this is one handle for each device. It lasts
 * as long as the process: destroying it would wait for the whole GPU. */
static _Thread_local cublasHandle_t blas;

/* The version of the toolkit comes first. The functions are the same in both. */
static void load_cublas(void)
{
    struct cublas *library = &cublas;
    void *handle = dlopen("libcublas.so." TEXT_OF(CUBLAS_VER_MAJOR), RTLD_NOW);

    if (!handle) {
        explain(&cublas_trouble, "%s", dlerror());
        handle = dlopen(CUBLAS_VER_MAJOR == 12 ? "libcublas.so.13" : "libcublas.so.12", RTLD_NOW);
    }
    if (handle CUBLAS_FUNCTIONS(LOOK_UP))
        cublas_trouble.text[0] = 0;
    else if (handle)
        explain(&cublas_trouble, "%s", dlerror());
}

static int check_cublas(cublasStatus_t status, const char *doing)
{
    struct why why;

    if (!status)
        return 0;
    explain(&why, "cuBLAS could not %s: %s", doing, cublas.cublasGetStatusString(status));
    return evgpu_fail(EVGPU_EDRIVER, why.text);
}

/* This allocates, which a capture forbids; but a graph's first run is not captured. */
static int start_cublas(struct CUstream_st *stream, void *const *args, void *unused)
{
    cublasHandle_t created;

    (void)stream, (void)args, (void)unused;
    if (blas)
        return 0;

    cublasStatus_t status = cublas.cublasCreate(&created);

    blas = status ? NULL : created;
    return check_cublas(status, "start");
}

/* cuBLAS reads by columns, so it sees the transposes, and computes yt = W xt. CUBLAS_COMPUTE_32F
 * rules out TF32. Setting the stream drops the workspace, so that is set second. */
static int queue_gemm(struct CUstream_st *stream, void *const *args, void *unused)
{
    const struct gemm *gemm = args[4];
    const float one = 1, kept = gemm->adds ? 1 : 0;
    const int inputs = (int)gemm->inputs, outputs = (int)gemm->outputs;
    cudaDataType type = gemm->half ? CUDA_R_16F : CUDA_R_32F;
    int failure = start_cublas(stream, args, unused);

    if (failure)
        return failure;

    cublasStatus_t status = cublas.cublasSetStream(blas, stream);

    if (!status)
        status = cublas.cublasSetWorkspace(blas, (char *)args[3] + gemm->workspace_offset,
                                           BLAS_WORKSPACE);
    if (!status)
        status = cublas.cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, outputs, (int)gemm->rows,
                                     inputs, &one, args[2], type, inputs, args[gemm->half ? 3 : 1],
                                     type, inputs, &kept, args[0], CUDA_R_32F, outputs,
                                     CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    return check_cublas(status, "multiply");
}

#else

static void load_cublas(void)
{
}

static const evgpu_cuda_fn start_cublas = NULL, queue_gemm = NULL;

#endif

static void add_on_cuda(struct evgpu_chain *chain, const struct products *products,
                        const struct product *product, const struct operands *operands)
{
    const struct matrix *matrix = &product->matrix;
    struct evgpu_buf *workspace = operands->workspace;
    bool biased = product->bias.size != 0, gelu = product->kind == PRODUCT_GELU;
    struct gemm gemm = {.rows = product->rows,
                        .inputs = matrix->inputs,
                        .outputs = matrix->outputs,
                        .half = products->layout == LAYOUT_HALVES,
                        .adds = product->kind == PRODUCT_ADD};
    size_t halves = gemm.half ? 2 * (size_t)gemm.rows * gemm.inputs : 0;
    struct evgpu_arg args[] = {operands->y, operands->x, EXTENT(operands->weights, matrix->extent),
                               gemm.half ? EVGPU_INOUT(workspace) : EVGPU_OUT(workspace),
                               EVGPU_VALUE(gemm)};

    gemm.workspace_offset = (size_t)blocks_for(halves, BLAS_ALIGNMENT) * BLAS_ALIGNMENT;
    /* A range past the end has the chain refused, so that a small workspace is not overrun. */
    if (workspace && gemm.workspace_offset + BLAS_WORKSPACE > evgpu_buf_size(workspace))
        args[3].size = gemm.workspace_offset + BLAS_WORKSPACE;
    if (gemm.half)
        products_convert(chain, products, EVGPU_OUT(workspace), operands->x, gemm.rows,
                         (struct conversion){FORMAT_F32, LAYOUT_HALVES, 0, gemm.inputs});
    evgpu_enqueue(chain, args, sizeof(args) / sizeof(args[0]), queue_gemm, NULL, NULL);
    if (biased || gelu) {
        struct evgpu_grid grid = grid_of_elements(gemm.rows, gemm.outputs);

        args[0].kind |= EVGPU_ARG_READ;
        LAUNCH(chain, products->finish, grid, args[0], EXTENT(operands->weights, product->bias),
               EVGPU_VALUE(gemm.outputs), EVGPU_VALUE(biased), EVGPU_VALUE(gelu));
    }
}

/* ---- oneDNN ----
 * Left to itself it starts a team of OpenMP threads for each stream, which spin and take cores from
 * the other streams and from the kernels between the products. So it is kept to one thread, and a
 * product is a launch, which the device spreads: a block has up to BLOCK_ROWS rows and one panel.
 * A panel is laid out as oneDNN's kernels read it, so they copy no weights. */

enum { BLOCK_ROWS = 64 };

static struct why dnnl_trouble = {"this program was built without oneDNN's headers (libdnnl-dev)"};

#ifdef HAVE_DNNL

#if DNNL_VERSION_MAJOR >= 3
#define DNNL_OWN_FUNCTIONS(X)           \
    X(dnnl_memory_desc_create_with_tag) \
    X(dnnl_memory_desc_destroy) X(dnnl_matmul_primitive_desc_create)
#else
#define DNNL_OWN_FUNCTIONS(X) \
    X(dnnl_memory_desc_init_by_tag) X(dnnl_matmul_desc_init) X(dnnl_primitive_desc_create)
#endif

/* clang-format off */
#define DNNL_FUNCTIONS(X) \
    DNNL_OWN_FUNCTIONS(X) X(dnnl_engine_create) X(dnnl_stream_create) X(dnnl_stream_destroy) \
    X(dnnl_memory_create) X(dnnl_memory_set_data_handle) X(dnnl_memory_get_memory_desc) \
    X(dnnl_memory_destroy) X(dnnl_post_ops_create) X(dnnl_post_ops_append_eltwise) \
    X(dnnl_post_ops_destroy) X(dnnl_primitive_attr_create) X(dnnl_primitive_attr_set_post_ops) \
    X(dnnl_primitive_attr_destroy) X(dnnl_primitive_desc_destroy) X(dnnl_primitive_create) \
    X(dnnl_primitive_execute) X(dnnl_primitive_destroy)
/* clang-format on */

static struct dnnl {
    DNNL_FUNCTIONS(MEMBER)
    void (*set_threads)(int); /* of the calling thread's OpenMP teams; NULL without OpenMP */
    dnnl_engine_t engine;
    pthread_key_t worker;
} dnnl;

enum { SOURCE, PANEL, BIAS, TILE, OPERANDS };

/* oneDNN's code for one shape of block. */
struct routine {
    struct routine *next;
    uint32_t inputs;
    bool gelu;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t args[OPERANDS];
};

/* One thread's. oneDNN wants a primitive to be run by the thread that made it, but shares the code.
 */
struct worker {
    /* Its quickest kernels write only rows that have no gaps, so results pass through here. */
    _Alignas(64) float tile[BLOCK_ROWS][PANEL_ROWS];
    float bias[PANEL_ROWS];
    dnnl_stream_t stream;
    struct routine *routines[BLOCK_ROWS]; /* by rows - 1 */
};

static void free_routine(struct routine *routine)
{
    dnnl.dnnl_primitive_destroy(routine->primitive);
    for (size_t i = 0; i < OPERANDS; i++)
        dnnl.dnnl_memory_destroy(routine->args[i].memory);
    free(routine);
}

static void free_worker(void *arg)
{
    struct worker *worker = arg;

    for (size_t i = 0; i < BLOCK_ROWS; i++) {
        for (struct routine *routine; (routine = worker->routines[i]);) {
            worker->routines[i] = routine->next;
            free_routine(routine);
        }
    }
    dnnl.dnnl_stream_destroy(worker->stream);
    free(worker);
}

static void load_dnnl(void)
{
    struct dnnl *library = &dnnl;
    void *handle = dlopen("libdnnl.so." TEXT_OF(DNNL_VERSION_MAJOR), RTLD_NOW);

    if (!(handle DNNL_FUNCTIONS(LOOK_UP))) {
        explain(&dnnl_trouble, "%s", dlerror());
    } else if (dnnl.dnnl_engine_create(&dnnl.engine, dnnl_cpu, 0) ||
               pthread_key_create(&dnnl.worker, free_worker)) {
        explain(&dnnl_trouble, "it did not start");
    } else {
        dnnl.set_threads = (void (*)(int))dlsym(handle, "omp_set_num_threads");
        dnnl_trouble.text[0] = 0;
    }
}

static struct worker *this_worker(void)
{
    struct worker *worker = pthread_getspecific(dnnl.worker);

    if (worker || !(worker = aligned_alloc(_Alignof(struct worker), sizeof(*worker))))
        return worker;
    memset(worker, 0, sizeof(*worker));
    if (dnnl.set_threads)
        dnnl.set_threads(1);
    if (dnnl.dnnl_stream_create(&worker->stream, dnnl.engine, dnnl_stream_default_flags) ||
        pthread_setspecific(dnnl.worker, worker)) {
        free_worker(worker);
        return NULL;
    }
    return worker;
}

/* oneDNN 3 made its descriptors opaque, and dropped a step and a scale. */
#if DNNL_VERSION_MAJOR >= 3

static bool new_memory(dnnl_memory_t *out, const dnnl_dims_t shape, void *data)
{
    dnnl_memory_desc_t desc = NULL;
    bool made = !dnnl.dnnl_memory_desc_create_with_tag(&desc, 2, shape, dnnl_f32, dnnl_ab) &&
                !dnnl.dnnl_memory_create(out, desc, dnnl.engine, data);

    dnnl.dnnl_memory_desc_destroy(desc);
    return made;
}

static bool append_gelu(dnnl_post_ops_t steps)
{
    return !dnnl.dnnl_post_ops_append_eltwise(steps, dnnl_eltwise_gelu_erf, 0, 0);
}

static bool describe(dnnl_primitive_desc_t *out, const dnnl_exec_arg_t *args,
                     const_dnnl_primitive_attr_t attributes)
{
    const_dnnl_memory_desc_t descs[OPERANDS];

    for (size_t i = 0; i < OPERANDS; i++)
        dnnl.dnnl_memory_get_memory_desc(args[i].memory, &descs[i]);
    return !dnnl.dnnl_matmul_primitive_desc_create(out, dnnl.engine, descs[SOURCE], descs[PANEL],
                                                   descs[BIAS], descs[TILE], attributes);
}

#else

static bool new_memory(dnnl_memory_t *out, const dnnl_dims_t shape, void *data)
{
    dnnl_memory_desc_t desc;

    return !dnnl.dnnl_memory_desc_init_by_tag(&desc, 2, shape, dnnl_f32, dnnl_ab) &&
           !dnnl.dnnl_memory_create(out, &desc, dnnl.engine, data);
}

static bool append_gelu(dnnl_post_ops_t steps)
{
    return !dnnl.dnnl_post_ops_append_eltwise(steps, 1, dnnl_eltwise_gelu_erf, 0, 0);
}

static bool describe(dnnl_primitive_desc_t *out, const dnnl_exec_arg_t *args,
                     const_dnnl_primitive_attr_t attributes)
{
    const dnnl_memory_desc_t *descs[OPERANDS];
    dnnl_matmul_desc_t matmul;

    for (size_t i = 0; i < OPERANDS; i++)
        dnnl.dnnl_memory_get_memory_desc(args[i].memory, &descs[i]);
    return !dnnl.dnnl_matmul_desc_init(&matmul, descs[SOURCE], descs[PANEL], descs[BIAS],
                                       descs[TILE]) &&
           !dnnl.dnnl_primitive_desc_create(out, &matmul, attributes, dnnl.engine, NULL);
}

#endif

static bool make_routine(struct routine *routine, struct worker *worker, uint32_t rows)
{
    dnnl_exec_arg_t *args = routine->args;
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_primitive_desc_t desc = NULL;
    dnnl_post_ops_t steps = NULL;
    bool made = new_memory(&args[SOURCE].memory, (dnnl_dims_t){rows, routine->inputs}, NULL) &&
                new_memory(&args[PANEL].memory, (dnnl_dims_t){routine->inputs, PANEL_ROWS}, NULL) &&
                new_memory(&args[BIAS].memory, (dnnl_dims_t){1, PANEL_ROWS}, worker->bias) &&
                new_memory(&args[TILE].memory, (dnnl_dims_t){rows, PANEL_ROWS}, worker->tile) &&
                !dnnl.dnnl_post_ops_create(&steps) && (!routine->gelu || append_gelu(steps)) &&
                !dnnl.dnnl_primitive_attr_create(&attributes) &&
                !dnnl.dnnl_primitive_attr_set_post_ops(attributes, steps) &&
                describe(&desc, args, attributes) &&
                !dnnl.dnnl_primitive_create(&routine->primitive, desc);

    dnnl.dnnl_primitive_desc_destroy(desc);
    dnnl.dnnl_primitive_attr_destroy(attributes);
    dnnl.dnnl_post_ops_destroy(steps);
    return made;
}

static struct routine *routine_for(struct worker *worker, uint32_t rows, uint32_t inputs, bool gelu)
{
    struct routine **list = &worker->routines[rows - 1], *routine = *list;

    while (routine && (routine->inputs != inputs || routine->gelu != gelu))
        routine = routine->next;
    if (routine || !(routine = malloc(sizeof(*routine))))
        return routine;
    *routine = (struct routine){.next = *list,
                                .inputs = inputs,
                                .gelu = gelu,
                                .args = {[SOURCE].arg = DNNL_ARG_SRC,
                                         [PANEL].arg = DNNL_ARG_WEIGHTS,
                                         [BIAS].arg = DNNL_ARG_BIAS,
                                         [TILE].arg = DNNL_ARG_DST}};
    if (make_routine(routine, worker, rows))
        return *list = routine;
    free_routine(routine);
    return NULL;
}

typedef float four_floats __attribute__((vector_size(16), aligned(4), may_alias));

static inline void put_row(float *restrict y, const float *restrict sums, size_t count, bool adds)
{
    if (count < PANEL_ROWS) {
        for (size_t i = 0; i < count; i++)
            y[i] = adds ? y[i] + sums[i] : sums[i];
    } else if (adds) {
#pragma GCC unroll 16
        for (size_t i = 0; i < PANEL_ROWS; i += 4)
            *(four_floats *)(y + i) += *(const four_floats *)(sums + i);
    } else {
        memcpy(y, sums, PANEL_ROWS * sizeof(float));
    }
}

static int run_block(const struct product *product, float *y, const float *x, const char *weights,
                     size_t first_row, size_t panel)
{
    size_t inputs = product->matrix.inputs, outputs = product->matrix.outputs;
    size_t first = panel * PANEL_ROWS, left = product->rows - first_row;
    size_t columns = outputs - first < PANEL_ROWS ? outputs - first : PANEL_ROWS;
    uint32_t rows = left < BLOCK_ROWS ? (uint32_t)left : BLOCK_ROWS;
    const float *matrix = (const float *)(weights + product->matrix.extent.offset);
    bool adds = product->kind == PRODUCT_ADD, gelu = product->kind == PRODUCT_GELU;
    struct worker *worker = this_worker();
    struct routine *routine = worker ? routine_for(worker, rows, (uint32_t)inputs, gelu) : NULL;

    if (!routine)
        return dnnl_out_of_memory;
    memset(worker->bias, 0, sizeof(worker->bias));
    if (product->bias.size)
        memcpy(worker->bias, (const float *)(weights + product->bias.offset) + first,
               columns * sizeof(float));
    dnnl.dnnl_memory_set_data_handle(routine->args[SOURCE].memory, (void *)&x[first_row * inputs]);
    dnnl.dnnl_memory_set_data_handle(routine->args[PANEL].memory, (void *)&matrix[first * inputs]);

    dnnl_status_t status =
        dnnl.dnnl_primitive_execute(routine->primitive, worker->stream, OPERANDS, routine->args);

    y += first_row * outputs + first;
    for (size_t row = 0; row < rows; row++)
        put_row(y + row * outputs, worker->tile[row], columns, adds);
    return (int)status;
}

#else

static void load_dnnl(void)
{
}

#define run_block(product, y, x, weights, first_row, panel) \
    ((void)(product), (void)(y), (void)(x), (void)(weights), (void)(first_row), (void)(panel), -1)

#endif

uint32_t product_blocks(const struct product *product)
{
    return blocks_for(product->rows, BLOCK_ROWS) * blocks_for(product->matrix.outputs, PANEL_ROWS);
}

int product_run_block(const struct product *product, float *y, const float *x, const void *weights,
                      uint32_t block)
{
    uint32_t down = blocks_for(product->rows, BLOCK_ROWS);

    return run_block(product, y, x, weights, (size_t)(block % down) * BLOCK_ROWS, block / down);
}

/* The CPU form of the launch. Neighbouring blocks have the same panel, which stays in the cache. */
static int multiply(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    struct product product = *(const struct product *)args[3];
    uint32_t live_rows = *(const uint32_t *)args[4], first_row = block[0] * BLOCK_ROWS;

    (void)grid;
    product.rows = live_rows < product.rows ? live_rows : product.rows;
    return first_row < product.rows
               ? run_block(&product, args[0], args[1], args[2], first_row, block[1])
               : 0;
}

static void add_on_cpu(struct evgpu_chain *chain, const struct products *products,
                       const struct product *product, const struct operands *operands)
{
    struct evgpu_grid grid = {.blocks = {blocks_for(product->rows, BLOCK_ROWS),
                                         blocks_for(product->matrix.outputs, PANEL_ROWS)},
                              .threads = {1}};

    LAUNCH(chain, products->multiply, grid, operands->y, operands->x, EVGPU_IN(operands->weights),
           EVGPU_VALUE(*product),
           operands->live_rows.buf ? operands->live_rows : EVGPU_VALUE(product->rows));
}

/* ---- Either ---- */

bool products_open(struct products *products, struct evgpu *gpu, struct evgpu_device *device,
                   bool half, struct why *why)
{
    static pthread_once_t cublas_once = PTHREAD_ONCE_INIT, dnnl_once = PTHREAD_ONCE_INIT;
    static const struct evgpu_kernel_desc kernel = {.name = "multiply", .cpu = multiply};
    static const struct evgpu_module_desc on_cpu = {
        .size = sizeof(on_cpu), .kernel_count = 1, .kernels = &kernel};
    const char *name = evgpu_device_name(device);
    bool cpu = strcmp(name, "cpu") == 0;
    const struct why *trouble = cpu ? &dnnl_trouble : &cublas_trouble;
    struct evgpu_module *elements, *own = NULL;

    if (!cpu && strncmp(name, "cuda", 4) != 0)
        return FAIL(why, "matrix products need CUDA or the CPU");
    if (cpu && half)
        return FAIL(why, "half precision needs a CUDA device");
    pthread_once(cpu ? &dnnl_once : &cublas_once, cpu ? load_dnnl : load_cublas);
    if (trouble->text[0])
        return FAIL(why, "matrix products need %s: %.900s",
                    cpu ? "oneDNN" : "cuBLAS, of CUDA 12 or 13, on the library path",
                    trouble->text);
    if (evgpu_module_load(device, &elements_module, &elements) ||
        (cpu && evgpu_module_load(device, &on_cpu, &own)))
        return FAIL(why, "%s", evgpu_last_error(gpu));
    *products = (struct products){.gpu = gpu,
                                  .device = device,
                                  .layout = cpu    ? LAYOUT_PANELS
                                            : half ? LAYOUT_HALVES
                                                   : LAYOUT_FLOATS,
                                  .convert = evgpu_module_kernel(elements, "convert"),
                                  .finish = evgpu_module_kernel(elements, "finish"),
                                  .multiply = cpu ? evgpu_module_kernel(own, "multiply") : NULL};
    return true;
}

int products_workspace(const struct products *products, uint32_t rows, uint32_t inputs,
                       struct evgpu_buf **out)
{
    size_t halves = products->layout == LAYOUT_HALVES ? 2 * (size_t)rows * inputs : 0;

    return evgpu_buf_new(products->device, EVGPU_BUF_DEVICE | EVGPU_BUF_UNCLEARED,
                         products->multiply ? 0 : halves + BLAS_ALIGNMENT + BLAS_WORKSPACE, out);
}

void products_start(struct evgpu_chain *chain, const struct products *products)
{
    if (!products->multiply)
        evgpu_enqueue(chain, NULL, 0, start_cublas, NULL, NULL);
}

void product_add(struct evgpu_chain *chain, const struct products *products,
                 const struct product *product, const struct operands *operands)
{
    struct operands declared = *operands;

    if (product->kind == PRODUCT_ADD)
        declared.y.kind |= EVGPU_ARG_READ;
    if (products->multiply)
        add_on_cpu(chain, products, product, &declared);
    else
        add_on_cuda(chain, products, product, &declared);
}
