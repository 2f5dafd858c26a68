/* thumbnail-server: JPEG thumbnails over HTTP, resized on a GPU.
 *
 *     curl --data-binary @photo.jpg 'localhost:8080/thumbnail?width=256' > small.jpg
 *
 * A request reads the JPEG's header, waits for a worker and for room on the device, and then
 * decodes, uploads, resizes, downloads and encodes in one chain. All of it runs on the loop, but
 * for the three functions given to evgpu_offload(). */
#include "codec.h"
#include "resize.h"
#include "server.h"
#include "upload.h"

#include <ctype.h>
#include <err.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SIDE = 4096 };

static uint64_t max_pixels;

struct query {
    uint32_t width, height, quality, deadline_ms;
};

/* The device sees only scratch buffers, so it never holds up the freeing of a job. */
struct job {
    struct request request;
    struct query query;
    struct resize resize;
    uint64_t on_device, on_host; /* bytes of the pools */
    /* Workers write these; the loop reads them in the next stage. */
    struct photo photo;
    struct refusal refusal;
};

/* ---- On workers ---- */

static int outcome(struct job *job, bool ok)
{
    return ok ? 0 : request_refuse(&job->request, job->refusal.status, "%s", job->refusal.cause);
}

static int inspect(void *const *args, void *arg)
{
    struct job *job = arg;

    (void)args;
    job->photo.size = evbuffer_get_length(job->request.body);
    job->photo.jpeg = evbuffer_pullup(job->request.body, -1); /* copies the whole body */
    if (!job->photo.jpeg)
        return EVGPU_EAGAIN;
    const char *other = upload_find_jpeg(&job->photo.jpeg, &job->photo.size);
    if (other)
        return request_refuse(&job->request, 415, "the body is not a JPEG: %s", other);
    return outcome(job, codec_inspect(&job->photo, &job->refusal));
}

static int decode(void *const *args, void *arg)
{
    struct job *job = arg;

    return outcome(job, codec_decode(&job->photo, job->resize.reduction, &job->request.over,
                                     args[0], &job->refusal));
}

static int encode(void *const *args, void *arg)
{
    struct job *job = arg;

    return outcome(job, codec_encode(&job->photo, args[0], job->resize.upright,
                                     (int)job->query.quality, job->request.reply, &job->refusal));
}

/* ---- The stages, last first ---- */

/* Decoding a byte of a JPEG takes about as long as writing sixteen samples. */
static uint64_t work_of(const struct job *job)
{
    return job->photo.size +
           (shape_bytes(job->resize.stored) + 4 * shape_bytes(job->resize.upright)) / 16;
}

static void on_encoded(struct request *request)
{
    request_end_turn(request, work_of((struct job *)request));
    request_reply(request, "image/jpeg");
}

static void on_room(struct request *request)
{
    struct job *job = (struct job *)request;
    size_t large = shape_bytes(job->resize.decoded), small = shape_bytes(job->resize.upright);
    struct evgpu_chain *chain = evgpu_chain_new(request->loop->device);
    struct evgpu_buf *photo = evgpu_scratch(chain, EVGPU_BUF_HOST, large);
    struct evgpu_buf *input = evgpu_scratch(chain, EVGPU_BUF_DEVICE, large);
    /* A kernel and a download write every byte of these two, whatever the client has sent. */
    struct evgpu_buf *output = evgpu_scratch(chain, EVGPU_BUF_DEVICE | EVGPU_BUF_UNCLEARED, small);
    struct evgpu_buf *thumbnail = evgpu_scratch(chain, EVGPU_BUF_HOST | EVGPU_BUF_UNCLEARED, small);
    struct evgpu_arg to_decode[] = {EVGPU_OUT(photo)};
    struct evgpu_arg to_encode[] = {EVGPU_IN(thumbnail)};

    evgpu_chain_set_label(chain, "thumbnail");
    evgpu_offload(chain, to_decode, 1, decode, job);
    evgpu_copy(chain, input, photo);
    resize_add_steps(request->loop->state, chain, &job->resize, output, input);
    evgpu_copy(chain, thumbnail, output);
    evgpu_offload(chain, to_encode, 1, encode, job);
    request_await(request, evgpu_submit(chain, request_done, request), on_encoded);
}

static void on_worker(struct request *request)
{
    const struct job *job = (struct job *)request;
    evgpu_id id =
        evgpu_when_room(request->loop->device, job->on_device, job->on_host, request_done, request);

    request_await(request, id, on_room);
}

/* As a buffer counts against a pool's limit. */
static uint64_t rounded(size_t bytes)
{
    return (bytes + UINT64_C(255)) / 256 * 256;
}

static void on_inspected(struct request *request)
{
    struct job *job = (struct job *)request;
    const struct loop *loop = request->loop;
    struct shape stored = job->photo.shape;

    if ((uint64_t)stored.width * stored.height > max_pixels) {
        request_fail(request, 413,
                     "the picture has %" PRIu32 " x %" PRIu32 " pixels; the limit is %" PRIu64,
                     stored.width, stored.height, max_pixels);
        return;
    }
    job->resize = resize_plan(stored, job->photo.orientation, job->query.width, job->query.height);
    job->on_host =
        rounded(shape_bytes(job->resize.decoded)) + rounded(shape_bytes(job->resize.upright));
    job->on_device = job->on_host + rounded(resize_scratch_bytes(&job->resize));
    if (job->on_device > loop->options->max_memory)
        request_fail(request, 413,
                     "the picture needs %" PRIu64 " bytes of memory; the limit is %" PRIu64,
                     job->on_device, loop->options->max_memory);
    else
        request_await_worker(request, work_of(job), on_worker);
}

static bool set_parameter(struct request *request, const struct evkeyval *given, uint32_t *value,
                          uint64_t most)
{
    char *end;
    unsigned long number = strtoul(given->value, &end, 10);

    if (!isdigit((unsigned char)given->value[0]) || *end || number < 1 || number > most) {
        request_fail(request, 400, "%s must be a whole number from 1 to %" PRIu64, given->key,
                     most);
        return false;
    }
    *value = (uint32_t)number;
    return true;
}

/* Replies if it returns false. */
static bool parse_query(struct request *request, struct query *query)
{
    uint64_t deadline_ms = request->loop->options->deadline_ms;
    struct evkeyvalq all;
    bool ok = true;

    *query = (struct query){256, MAX_SIDE, 85, (uint32_t)deadline_ms};
    if (evhttp_parse_query_str(request->query, &all) != 0) {
        request_fail(request, 400, "the query is not of the form name=value&name=value");
        return false;
    }
    for (const struct evkeyval *p = all.tqh_first; p && ok; p = p->next.tqe_next) {
        if (strcmp(p->key, "width") == 0) {
            ok = set_parameter(request, p, &query->width, MAX_SIDE);
        } else if (strcmp(p->key, "height") == 0) {
            ok = set_parameter(request, p, &query->height, MAX_SIDE);
        } else if (strcmp(p->key, "quality") == 0) {
            ok = set_parameter(request, p, &query->quality, 100);
        } else if (strcmp(p->key, "deadline_ms") == 0) {
            ok = set_parameter(request, p, &query->deadline_ms, deadline_ms);
        } else {
            request_fail(request, 400,
                         "unknown parameter; there are width, height, quality and deadline_ms");
            ok = false;
        }
    }
    evhttp_clear_headers(&all);
    return ok;
}

static void on_request(struct request *request)
{
    struct job *job = (struct job *)request;

    if (!parse_query(request, &job->query))
        return;
    if (!evbuffer_get_length(request->body)) {
        request_fail(request, 400, "the body is empty; send the JPEG's bytes as the body");
        return;
    }
    request_set_deadline(request, job->query.deadline_ms);

    /* The sizes of the buffers are in the header, so reading it is a chain of its own. */
    struct evgpu_chain *chain = evgpu_chain_new(request->loop->device);
    evgpu_chain_set_label(chain, "inspect");
    evgpu_offload(chain, NULL, 0, inspect, job);
    request_await(request, evgpu_submit(chain, request_done, request), on_inspected);
}

static void release(struct request *request)
{
    free(((struct job *)request)->photo.profile);
}

/* ---- Starting ---- */

static bool load_kernels(struct loop *loop, struct loop *first)
{
    (void)first;
    if (resize_load(loop->state, loop->device) == 0)
        return true;
    warnx("%s", evgpu_last_error(loop->gpu));
    return false;
}

int main(int argc, char **argv)
{
    static const struct route routes[] = {
        {"/thumbnail", sizeof(struct job), on_request, release, false}, {0}};
    static const struct setting settings[] = {{"max-pixels", "SIZE", "64M", "pixels of one picture",
                                               .number = &max_pixels, .least = 1, .most = 1 << 29},
                                              {0}};
    static const struct app app = {
        .name = "thumbnail",
        .summary = "Serves POST /thumbnail?width=N, GET /healthz and GET /metrics.",
        .routes = routes,
        .state_size = sizeof(struct resizer),
        .settings = settings,
        .open = load_kernels};

    return server_main(&app, argc, argv);
}
