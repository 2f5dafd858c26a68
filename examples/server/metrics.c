/* Each loop's latest figures, under one lock, and their Prometheus text form. */
#include "metrics.h"

#include <assert.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct metrics {
    pthread_mutex_t lock;
    const struct app *app;
    size_t threads;
    struct sample samples[];
};

#define AT(field) offsetof(struct sample, field)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

struct builtin {
    struct series series;
    size_t offset;
};

static const struct builtin evgpu_series[] = {
    {{"device_lost", NULL, "1 once the device has faulted."}, AT(device_lost)},
    {{"device_hung", NULL, "1 while the device keeps work past every deadline."}, AT(device_hung)},
    {{"chains_submitted_total", NULL, "Chains accepted."}, AT(device.chains_submitted)},
    {{"chains_refused_total", NULL, "Chains refused at submit."}, AT(device.chains_refused)},
    {{"chains_ended_total", "outcome=\"succeeded\"", "Chains ended, by outcome."},
     AT(device.chains_succeeded)},
    {{"chains_ended_total", "outcome=\"failed\"", NULL}, AT(device.chains_failed)},
    {{"chains_ended_total", "outcome=\"cancelled\"", NULL}, AT(device.chains_cancelled)},
    {{"chains_ended_total", "outcome=\"timed_out\"", NULL}, AT(device.chains_timed_out)},
    {{"chains_ended_total", "outcome=\"lost\"", NULL}, AT(device.chains_lost)},
    {{"launches_total", NULL, "Kernel launches."}, AT(device.launches)},
    {{"moved_bytes_total", "kind=\"upload\"", "Bytes moved."}, AT(device.bytes_uploaded)},
    {{"moved_bytes_total", "kind=\"download\"", NULL}, AT(device.bytes_downloaded)},
    {{"moved_bytes_total", "kind=\"copy\"", NULL}, AT(device.bytes_copied)},
    {{"staged_bytes_total", NULL, "Bytes moved through staging."}, AT(device.bytes_staged)},
    {{"waits_total", "result=\"issued\"", "Waits between streams."}, AT(device.waits_issued)},
    {{"waits_total", "result=\"skipped\"", NULL}, AT(device.waits_skipped)},
    {{"chains_held", NULL, "Chains that the device has not let go of."}, AT(device.chains_held)},
    {{"steps", "state=\"waiting\"", "Steps that have not ended."}, AT(device.steps_waiting)},
    {{"steps", "state=\"running\"", NULL}, AT(device.steps_running)},
    {{"room_waiters", NULL, "Requests waiting for memory."}, AT(device.room_waiters)},
    {{"pool_used_bytes", "pool=\"device\"", "Bytes in buffers."}, AT(device.device_used)},
    {{"pool_used_bytes", "pool=\"host\"", NULL}, AT(device.host_used)},
    {{"pool_peak_bytes", "pool=\"device\"", "Most ever in buffers."}, AT(device.device_peak)},
    {{"pool_peak_bytes", "pool=\"host\"", NULL}, AT(device.host_peak)},
    {{"pool_slab_bytes", "pool=\"device\"", "Bytes in slabs."}, AT(device.device_pooled)},
    {{"pool_slab_bytes", "pool=\"host\"", NULL}, AT(device.host_pooled)},
    {{"pool_limit_bytes", "pool=\"device\"", "Limit on buffers."}, AT(device.device_limit)},
    {{"pool_limit_bytes", "pool=\"host\"", NULL}, AT(device.host_limit)},
};

static const struct builtin server_series[] = {
    {{"connections", NULL, "Open connections."}, AT(http.connections)},
    {{"buffered_bytes", NULL, "Bytes of requests in memory."}, AT(http.buffered_bytes)},
    {{"reply_bytes", NULL, "Bytes of replies in memory, past each one's first 32 KiB."},
     AT(http.reply_bytes)},
    {{"requests_waiting", NULL, "Requests in line for a turn."}, AT(waiting)},
    {{"requests_in_progress", NULL, "Requests being worked on."}, AT(in_progress)},
    {{"hang_ups_total", NULL, "Clients that left while waiting."}, AT(http.hang_ups)},
    {{"readers_dropped_total", NULL, "Clients that read too slowly."}, AT(http.readers_dropped)},
};

struct metrics *metrics_new(const struct app *app, size_t threads)
{
    struct metrics *metrics = calloc(1, sizeof(*metrics) + threads * sizeof(struct sample));

    for (size_t i = 0; app->series && app->series[i].name; i++)
        assert(i < MAX_APP_SERIES);
    if (metrics) {
        metrics->app = app;
        pthread_mutex_init(&metrics->lock, NULL);
        metrics->threads = threads;
    }
    return metrics;
}

void metrics_free(struct metrics *metrics)
{
    if (metrics)
        pthread_mutex_destroy(&metrics->lock);
    free(metrics);
}

void metrics_publish(struct metrics *metrics, size_t thread, const struct sample *sample)
{
    pthread_mutex_lock(&metrics->lock);
    metrics->samples[thread] = *sample;
    pthread_mutex_unlock(&metrics->lock);
}

/* Prints the number at offset in each thread's sample. */
static void print_series(struct evbuffer *output, const struct metrics *metrics, const char *prefix,
                         const struct series *series, size_t offset)
{
    const char *name = series->name;

    if (series->help)
        evbuffer_add_printf(output, "# HELP %s_%s %s\n# TYPE %s_%s %s\n", prefix, name,
                            series->help, prefix, name,
                            strstr(name, "_total") ? "counter" : "gauge");
    for (size_t thread = 0; thread < metrics->threads; thread++) {
        const struct sample *sample = &metrics->samples[thread];
        uint64_t value;

        memcpy(&value, (const char *)sample + offset, sizeof(value));
        evbuffer_add_printf(output, "%s_%s{device=\"%s\",thread=\"%zu\"%s%s} %" PRIu64 "\n", prefix,
                            name, sample->device_name, thread, series->label ? "," : "",
                            series->label ? series->label : "", value);
    }
}

/* The usual statuses have a series before their first reply, and others from then on. */
static bool has_series(const struct metrics *metrics, size_t status)
{
    static const size_t usual[] = {200, 400, 404, 405, 408, 413, 415, 431, 500, 503, 504};

    for (size_t i = 0; i < COUNT(usual); i++)
        if (usual[i] == status)
            return true;
    for (size_t thread = 0; thread < metrics->threads; thread++)
        if (metrics->samples[thread].http.replies[status])
            return true;
    return false;
}

static void print_replies(struct evbuffer *output, const struct metrics *metrics)
{
    char label[32];
    struct series series = {"replies_total", label, "Replies on all routes, by status."};

    for (size_t status = 0; status < COUNT(metrics->samples->http.replies); status++) {
        if (!has_series(metrics, status))
            continue;
        snprintf(label, sizeof(label), "status=\"%zu\"", status);
        print_series(output, metrics, metrics->app->name, &series,
                     AT(http.replies) + status * sizeof(uint64_t));
        series.help = NULL;
    }
}

void metrics_print(struct metrics *metrics, struct evbuffer *output)
{
    const struct app *app = metrics->app;

    pthread_mutex_lock(&metrics->lock);
    for (size_t i = 0; i < COUNT(evgpu_series); i++)
        print_series(output, metrics, "evgpu", &evgpu_series[i].series, evgpu_series[i].offset);
    for (size_t i = 0; i < COUNT(server_series); i++)
        print_series(output, metrics, app->name, &server_series[i].series, server_series[i].offset);
    print_replies(output, metrics);
    for (size_t i = 0; app->series && app->series[i].name; i++)
        print_series(output, metrics, app->name, &app->series[i], AT(app) + i * sizeof(uint64_t));
    pthread_mutex_unlock(&metrics->lock);
}
