/* Making and ending streams and their families. */
#include "object/stream.h"

#include <stdio.h>

_Static_assert(3 + 2 * (MAX_COMPUTE_STREAMS + MAX_CALLERS_STREAMS) <= MAX_TIMELINES,
               "every stream gets an index");

void evg_stream_close(struct evgpu_stream *stream)
{
    if (!stream || !stream->timeline)
        return;
    evg_timeline_free(stream->timeline);
    stream->timeline = NULL;
}

/* On the reaper. */
static void close_in_background(struct job *job)
{
    struct evgpu_stream *stream = CONTAINER_OF(job, struct evgpu_stream, close);

    evg_stream_close(stream);
    mailbox_post(&stream->dev->gpu->loop.mailbox, &stream->closed);
}

static void open_closed(struct mail *mail)
{
    free(CONTAINER_OF(mail, struct evgpu_stream, closed));
}

static void take_index(struct evgpu_stream *stream)
{
    struct evgpu_stream **streams = stream->dev->streams.all;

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

    if (!dev->gpu->loop.trace)
        return;
    (void)snprintf(name, sizeof name, "%s %s (stream %u)", dev->be->name, job, stream->index);
    stream->track = evg_trace_track(dev->gpu->loop.trace, name);
}

struct stream_plan {
    const char *job; /* for the trace */
    int priority;
    bool urgent;
    struct be_stream *borrowed;
    const atomic_uint *beside; /* see struct channel */
};

static int new_stream(struct evgpu_device *dev, struct stream_plan plan, struct evgpu_stream **out)
{
    struct evgpu_stream *stream = calloc(1, sizeof *stream);
    struct why *why = device_why(dev);

    if (!stream) {
        evg_fail(why, EVGPU_ENOMEM, "no memory for a stream");
        return EVGPU_ENOMEM;
    }

    int status =
        plan.borrowed
            ? evg_timeline_borrow(&dev->engine, plan.borrowed, &stream->timeline, why)
            : evg_timeline_new(&dev->engine, plan.priority, plan.urgent, &stream->timeline, why);

    if (status) {
        free(stream);
        return status;
    }
    stream->dev = dev;
    stream->close.run = close_in_background;
    stream->closed.open = open_closed;
    line_init(&stream->line);
    evg_channel_init(&stream->channel, &dev->pacer, stream->timeline, plan.beside);
    list_init(&stream->busy_link);
    take_index(stream);
    name_track(stream, plan.job);
    *out = stream;
    return 0;
}

static void dismiss_family(struct evgpu_stream *head)
{
    struct evgpu_device *dev = head->dev;
    struct evgpu_stream *family[] = {head->companion, head};

    for (size_t i = 0; i < COUNT_OF(family); i++) {
        if (!family[i])
            continue;
        dev->streams.all[family[i]->index] = NULL;
        evg_workers_post(&dev->reaper, &family[i]->close, 0);
    }
}

void evg_stream_dismiss(struct evgpu_stream *owner)
{
    if (device_loop(owner->dev)->closed)
        return;
    owner->dev->streams.callers_count--;
    dismiss_family(owner);
}

static int new_companion(struct evgpu_stream *head, int priority)
{
    const struct stream_plan plan = {.job = "copies after compute", .priority = priority};
    int status = new_stream(head->dev, plan, &head->companion);

    if (!status) {
        head->companion->head = head;
        head->companion->owner = head->owner;
    }
    return status;
}

static int new_general(struct evgpu_device *dev)
{
    struct device_streams *streams = &dev->streams;
    struct evgpu_stream *stream;
    int status = new_stream(dev, (struct stream_plan){.job = "compute"}, &stream);

    if (status)
        return status;
    stream->head = stream;
    stream->general = true;
    streams->general[streams->general_count++] = stream;
    return new_companion(stream, 0);
}

static int new_transfer(struct evgpu_device *dev, enum direction way)
{
    static const char *const jobs[] = {"upload", "download"};
    const struct stream_plan plan = {.job = jobs[way], .beside = &dev->pacer.beside[way]};

    return new_stream(dev, plan, &dev->streams.transfer[way]);
}

/* CUDA is reported to assign streams to its eight hardware queues round robin. With the streams
 * created in this order, the caller's first stream gets the queue that is left over. Later ones
 * double up with our least used streams. */
int evg_streams_open(struct evgpu_device *dev, uint32_t compute_streams)
{
    const struct stream_plan urgent = {.job = "urgent", .priority = MAX_PRIORITY, .urgent = true};
    struct device_streams *streams = &dev->streams;
    int status = 0;

    while (!status && streams->general_count < compute_streams)
        status = new_general(dev);
    if (!status)
        status = new_transfer(dev, UP);
    if (!status)
        status = new_stream(dev, urgent, &streams->urgent);
    if (status)
        return status;
    streams->urgent->head = streams->urgent;
    return new_transfer(dev, DOWN);
}

static int new_for_caller(struct evgpu_device *dev, int priority, struct be_stream *borrowed,
                          struct evgpu_stream **out)
{
    struct stream_plan plan = {
        .job = borrowed ? "borrowed" : "compute", .priority = priority, .borrowed = borrowed};
    struct evgpu_stream *head;

    if (dev->streams.callers_count == MAX_CALLERS_STREAMS)
        return evg_fail(device_why(dev), EVGPU_ENOMEM, "%s has its limit of %d streams of your own",
                        dev->be->name, MAX_CALLERS_STREAMS);

    int status = new_stream(dev, plan, &head);

    if (status)
        return status;
    head->head = head->owner = head;
    head->refs = 1;
    if (!borrowed)
        status = new_companion(head, priority);
    if (status) {
        dismiss_family(head);
        return status;
    }
    dev->streams.callers_count++;
    *out = head;
    return 0;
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
