/* GET /metrics. A handle's figures can be read only on its own thread, so each loop publishes
 * a copy, and whichever loop is asked prints them all. */
#ifndef METRICS_H
#define METRICS_H

#include "http.h"
#include "server.h"

enum { MAX_APP_SERIES = 64 };

struct sample {
    char device_name[32];
    uint64_t device_lost, device_hung, in_progress, waiting;
    struct evgpu_device_stats device;
    struct http_stats http;
    uint64_t app[MAX_APP_SERIES];
};

struct metrics;

struct metrics *metrics_new(const struct app *app, size_t threads);
void metrics_free(struct metrics *metrics);
/* These two may be called on any thread. */
void metrics_publish(struct metrics *metrics, size_t thread, const struct sample *sample);
void metrics_print(struct metrics *metrics, struct evbuffer *output);

#endif
