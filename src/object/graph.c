/* A graph's life: it holds its buffers and modules, is built by a worker once their memory is
 * ready, and is torn down by another. */
#include "object/graph.h"

#include "object/module.h"

/* On the loader. If the back end builds nothing, the commands are replayed instead. */
static void build(struct job *job)
{
    struct evgpu_graph *graph = CONTAINER_OF(job, struct evgpu_graph, job);
    struct evgpu_device *dev = graph->dev;
    struct be_visit visit;

    if (!engine_note(&dev->engine, be_enter(dev->be, &visit)).status)
        engine_note(&dev->engine, dev->be->backend->graph_new(dev->be, &graph->be));
    be_leave(dev->be, &visit);
    mailbox_post(&device_loop(dev)->mailbox, &graph->mail);
}

/* On the reaper, which unloads the graph's modules after this. */
static void tear_down(struct job *job)
{
    struct evgpu_graph *graph = CONTAINER_OF(job, struct evgpu_graph, job);
    struct be_device *be = graph->dev->be;
    struct be_visit visit;

    be_enter(be, &visit);
    be->backend->graph_free(be, &graph->be);
    be_leave(be, &visit);
    mailbox_post(&device_loop(graph->dev)->mailbox, &graph->mail);
}

/* If evgpu_free() closed a graph that still has references, evg_device_destroy() frees it
 * instead. */
static void free_if_unused(struct mail *mail)
{
    struct evgpu_graph *graph = CONTAINER_OF(mail, struct evgpu_graph, mail);

    if (graph->refs)
        return;
    list_remove(&graph->link);
    free(graph);
}

static void close_graph(struct evgpu_graph *graph)
{
    bool built = graph->be.handle;

    graph->state = GRAPH_CLOSED;
    graph->job.run = tear_down;
    graph->mail.open = free_if_unused;
    if (built)
        evg_workers_post(&graph->dev->reaper, &graph->job, 0);
    for (size_t i = 0; i < graph->be.count; i++)
        if (graph->commands[i].kind == BE_LAUNCH)
            module_unref(module_of(graph->commands[i].launch->kernel));
    for (size_t i = 0; i < graph->use_count; i++)
        buf_unref(graph->uses[i].buf);
    if (!built)
        free_if_unused(&graph->mail);
}

static void open_built(struct mail *mail)
{
    struct evgpu_graph *graph = CONTAINER_OF(mail, struct evgpu_graph, mail);

    graph->state = GRAPH_READY;
    list_splice(&graph->dev->gpu->schedule.woken, &graph->waiting);
    if (!graph->refs) {
        struct loop *loop = device_loop(graph->dev);

        close_graph(graph);
        pending_remove(loop);
    }
}

/* Until now each buffer argument has pointed to its buffer's placeholder. */
static void find_arguments(struct be_command *command)
{
    for (uint16_t i = 0; i < command->count; i++) {
        struct be_arg *where = &command->where[i];

        if (!where->slab)
            continue;
        version_locate(CONTAINER_OF(where->slab, struct evgpu_buf, memory)->current, where);
        command->args[i] = be_address(where);
    }
}

bool evg_graph_prepare(struct evgpu_graph *graph)
{
    struct evgpu_device *dev = graph->dev;

    if (graph->state == GRAPH_RECORDED) {
        for (size_t i = 0; i < graph->be.count; i++)
            find_arguments(&graph->commands[i]);
        graph->job.run = build;
        graph->mail.open = open_built;
        graph->state = graph->be.count && !graph->be.calls && dev->be->backend->graph_new &&
                               evg_workers_post(&dev->loader, &graph->job, 0) == 0
                           ? GRAPH_BUILDING
                           : GRAPH_READY;
    }
    return graph->state == GRAPH_READY;
}

void evg_graph_start(struct evgpu_graph *graph)
{
    bool memory_ready = true;

    list_init(&graph->waiting);
    list_append(&graph->dev->graphs, &graph->link);
    for (size_t i = 0; i < graph->be.count; i++)
        if (graph->commands[i].kind == BE_LAUNCH)
            module_of(graph->commands[i].launch->kernel)->refs++;
    for (size_t i = 0; i < graph->use_count; i++) {
        struct evgpu_buf *buf = graph->uses[i].buf;
        const struct slab *slab = buf->current->block.slab;

        buf->refs++;
        buf->graphs++;
        buf->graph_writes += !!(graph->uses[i].flags & (ACCESS_WRITE | ACCESS_MUTABLE));
        memory_ready &= !slab || slab->state == SLAB_READY;
    }
    if (memory_ready)
        evg_graph_prepare(graph);
}

/* The graph's buffers stop counting as a graph's at once, even if the loader is still building
 * it. */
static void disown_buffers(struct evgpu_graph *graph)
{
    for (size_t i = 0; i < graph->use_count; i++) {
        graph->uses[i].buf->graphs--;
        graph->uses[i].buf->graph_writes -=
            !!(graph->uses[i].flags & (ACCESS_WRITE | ACCESS_MUTABLE));
    }
}

void evg_graph_unref(struct evgpu_graph *graph)
{
    if (--graph->refs || graph->state == GRAPH_CLOSED)
        return;
    disown_buffers(graph);
    if (graph->state != GRAPH_BUILDING || evg_workers_cancel(&graph->dev->loader, &graph->job))
        close_graph(graph);
    else
        pending_add(device_loop(graph->dev)); /* its buffers' releases are yet to come */
}

void evg_graphs_close(struct evgpu_device *dev)
{
    if (list_empty(&dev->graphs))
        return;
    evg_workers_flush(&dev->loader);
    mailbox_open_all(&device_loop(dev)->mailbox);
    LIST_EACH (link, &dev->graphs) {
        struct evgpu_graph *graph = CONTAINER_OF(link, struct evgpu_graph, link);

        if (graph->state == GRAPH_CLOSED)
            continue;
        disown_buffers(graph);
        close_graph(graph);
    }
}
