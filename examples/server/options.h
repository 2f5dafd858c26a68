/* The command line. Read-only once the loops exist, so every thread shares it. */
#ifndef OPTIONS_H
#define OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

struct options {
    const char *bind, *device;
    uint64_t port, threads, workers, compute_streams, stream_depth;
    /* Of one request. */
    uint64_t max_headers, max_body;
    /* Of one loop. */
    uint64_t max_connections, max_requests, max_buffered, max_memory;
    uint64_t deadline_ms, hang_ms, idle_ms, transfer_ms, grace_ms, drain_ms;
};

/* One option. It sets number, within least and most, or else text. */
struct setting {
    const char *name;
    const char *operand;  /* in the help. "SIZE" takes units, as parse_size() does */
    const char *fallback; /* NULL leaves the variable alone */
    const char *help;
    uint64_t *number, least, most;
    const char **text;
    bool required; /* of a text */
};

struct preset {
    const char *name, *value;
};

enum parse_result { OPTIONS_OK, OPTIONS_HELP, OPTIONS_BAD };
struct app;

/* Prints the help, or what is wrong. */
enum parse_result options_parse(struct options *options, const struct app *app, int argc,
                                char **argv);

#endif
