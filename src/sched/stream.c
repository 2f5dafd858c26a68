/* Making and ending streams and their families. */
#include "sched/stream.h"

#include <stdio.h>

_Static_assert(2 + 3 * (MAX_COMPUTE_STREAMS + MAX_CALLERS_STREAMS) <= MAX_TIMELINES,
               "every stream gets an index");

void evg_stream_close(struct evgpu_stream *stream)
{
    if (!stream || !stream->timeline)
        return;
    evg_timeline_free(stream->timeline);
    stream->timeline = NULL;
}

void evg_stream_destroy(struct evgpu_stream *stream)
{
    if (stream)
        free(stream->steps);
    free(stream);
}

/* On the reaper. */
static void close_in_background(struct job *job)
{
    struct evgpu_stream *stream = CONTAINER_OF(job, struct evgpu_stream, close);

    evg_stream_close(stream);
    mailbox_post(&stream->dev->gpu->mailbox, &stream->closed);
}

static void open_closed(struct mail *mail)
{
    evg_stream_destroy(CONTAINER_OF(mail, struct evgpu_stream, closed));
}

static void take_index(struct evgpu_stream *stream)
{
    struct evgpu_stream **streams = stream->dev->streams;

    while (streams[stream->index])
        stream->index++;
    for (size_t i = 0; i < MAX_TIMELINES; i++)
        if (streams[i])
            streams[i]->waited[stream->index] = 0;
    streams[stream->index] = stream;
}

static void name_track(struct evgpu_stream *stream, const char *job)
{
    struct evgpu_device *dev = stream->dev;
    char name[TRACE_TEXT];

    if (!dev->gpu->trace)
        return;
    (void)snprintf(name, sizeof name, "%s %s (stream %u)", dev->be->name, job, stream->index);
    stream->track = evg_trace_track(dev->gpu->trace, name);
}

static int new_stream(struct evgpu_device *dev, const char *job, int priority,
                      struct be_stream *borrowed, struct evgpu_stream **out)
{
    uint64_t capacity = power_of_two_at_least(dev->depth);
    struct evgpu_stream *stream = calloc(1, sizeof *stream);
    struct why *why = &dev->gpu->why;

    if (stream)
        stream->steps = calloc(capacity, sizeof(struct step *));
    if (!stream || !stream->steps) {
        free(stream);
        evg_fail(why, EVGPU_ENOMEM, "no memory for a stream");
        return EVGPU_ENOMEM;
    }

    int status = borrowed ? evg_timeline_borrow(&dev->engine, borrowed, &stream->timeline, why)
                          : evg_timeline_new(&dev->engine, priority, &stream->timeline, why);

    if (status) {
        evg_stream_destroy(stream);
        return status;
    }
    stream->dev = dev;
    stream->mask = capacity - 1;
    stream->close.run = close_in_background;
    stream->closed.open = open_closed;
    list_init(&stream->waiting);
    list_init(&stream->busy_link);
    take_index(stream);
    name_track(stream, job);
    *out = stream;
    return 0;
}

static void dismiss_family(struct evgpu_stream *head)
{
    struct evgpu_device *dev = head->dev;
    struct evgpu_stream *family[] = {head->companions[UP], head->companions[DOWN], head};

    for (size_t i = 0; i < COUNT_OF(family); i++) {
        if (!family[i])
            continue;
        dev->streams[family[i]->index] = NULL;
        evg_workers_post(&dev->reaper, &family[i]->close, 0);
    }
}

void evg_stream_dismiss(struct evgpu_stream *head)
{
    if (head->dev->gpu->closed)
        return;
    head->dev->callers_streams--;
    dismiss_family(head);
}

static int new_family(struct evgpu_device *dev, int priority, struct be_stream *borrowed,
                      struct evgpu_stream **out)
{
    static const char *const jobs[] = {"upload after compute", "download after compute"};
    struct evgpu_stream *head;
    int status = new_stream(dev, borrowed ? "borrowed" : "compute", priority, borrowed, &head);

    if (status)
        return status;
    head->head = head;
    head->refs = 1;
    for (int way = UP; way <= DOWN && !borrowed; way++) {
        status = new_stream(dev, jobs[way], priority, NULL, &head->companions[way]);
        if (status) {
            dismiss_family(head);
            return status;
        }
        head->companions[way]->head = head;
    }
    *out = head;
    return 0;
}

int evg_streams_open(struct evgpu_device *dev, uint32_t compute_streams)
{
    int status = new_stream(dev, "upload", 0, NULL, &dev->transfer[UP]);

    if (!status)
        status = new_stream(dev, "download", 0, NULL, &dev->transfer[DOWN]);
    while (!status && dev->lent_count < compute_streams) {
        status = new_family(dev, 0, NULL, &dev->lent[dev->lent_count]);
        if (!status)
            dev->lent[dev->lent_count++]->lent = true;
    }
    return status;
}

static int new_for_caller(struct evgpu_device *dev, int priority, struct be_stream *borrowed,
                          struct evgpu_stream **out)
{
    if (dev->callers_streams == MAX_CALLERS_STREAMS)
        return evg_fail(&dev->gpu->why, EVGPU_ENOMEM, "%s has its limit of %d streams of your own",
                        dev->be->name, MAX_CALLERS_STREAMS);

    int status = new_family(dev, priority, borrowed, out);

    dev->callers_streams += !status;
    return status;
}

int evg_stream_new(struct evgpu_device *dev, int priority, struct evgpu_stream **out)
{
    return new_for_caller(dev, priority, NULL, out);
}

int evg_stream_borrow(struct evgpu_device *dev, struct be_stream *borrowed,
                      struct evgpu_stream **out)
{
    return new_for_caller(dev, 0, borrowed, out);
}
