/* The pipeline's command line. */
#ifndef PIPELINE_OPTIONS_H
#define PIPELINE_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_DEPTH = 64 };

struct options {
    uint32_t key[8], iv[4];
    size_t chunk, depth;
    bool plain;                                                 /* no cipher */
    const char *device, *input, *output, *from, *to, *peer_key; /* NULL if not given */
};

/* Exits after --help, and with status 2 after saying what is wrong. */
void options_parse(struct options *options, int argc, char **argv);

#endif
