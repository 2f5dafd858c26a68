/* Checks each request's bytes before evhttp reads them. evhttp guesses where a malformed request
 * ends, and takes the rest for another. Behind a proxy that pools its connections, that one's reply
 * would go to another client. So only what RFC 9112 and evhttp read alike is let through. */
#ifndef FRAMING_H
#define FRAMING_H

#include "options.h"

#include <event2/buffer.h>

enum part { REQUEST_LINE, HEADERS, BODY, CHUNK_SIZE, CHUNK_END, TRAILERS, WHOLE };

/* One request's. It starts as zeros, but for unchecked. */
struct framing {
    size_t unchecked; /* bytes at the input's end. The caller adds those that arrive */
    enum part part;
    uint64_t head_size, body_size; /* the first has the trailers too */
    uint64_t skip;                 /* bytes of the body to come before the next line */
    bool is_head, may_have_body, may_be_chunked, has_length, chunked;
    /* A refusal. */
    int status;
    const char *cause;
    uint64_t limit; /* that it passed, or 0 */
};

/* Goes on as far as the request's end, and removes empty lines before its start. Returns false for
 * a request that has to be refused, after which the connection must close. */
bool framing_check(struct framing *framing, struct evbuffer *input, const struct options *options);

#endif
