/* A line at a time. evhttp takes only whole lines too, so a part of one stays in the input. */
#include "framing.h"

#include <event2/http.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define TOKEN DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-!#$%&'*+.^_`|~"
#define BAD_CHUNK "a chunk must be its size in hexadecimal, CRLF, that many bytes, and CRLF"

enum { MAX_CHUNK_LINE = 32 };

static bool refuse(struct framing *framing, int status, const char *cause, uint64_t limit)
{
    framing->status = status;
    framing->cause = cause;
    framing->limit = limit;
    return false;
}

static bool malformed(struct framing *framing, const char *cause)
{
    return refuse(framing, 400, cause, 0);
}

static bool is_url(const char *target)
{
    struct evhttp_uri *uri = evhttp_uri_parse_with_flags(target, EVHTTP_URI_NONCONFORMANT);

    if (uri)
        evhttp_uri_free(uri);
    return uri != NULL;
}

static bool take_request_line(struct framing *framing, char *line)
{
    /* evhttp leaves the body of any other method in the input. */
    static const char *const with_body[] = {"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"};
    const char *method = strsep(&line, " "), *target = strsep(&line, " "), *version = line;

    if (!version || strlen(method) < 3 || method[strspn(method, TOKEN)] || !*target ||
        strcmp(method, "CONNECT") == 0 || !is_url(target))
        return malformed(framing, "the request must start with a line such as GET /path HTTP/1.1");
    framing->is_head = strcmp(method, "HEAD") == 0;
    framing->may_be_chunked = strcmp(version, "HTTP/1.1") == 0;
    if (!framing->may_be_chunked && strcmp(version, "HTTP/1.0") != 0)
        return malformed(framing, "the version must be HTTP/1.1 or HTTP/1.0");
    for (size_t i = 0; i < sizeof(with_body) / sizeof(with_body[0]); i++)
        framing->may_have_body |= strcmp(method, with_body[i]) == 0;
    framing->part = HEADERS;
    return true;
}

static bool take_header(struct framing *framing, char *line)
{
    size_t name_size = strspn(line, TOKEN);

    if (!name_size || line[name_size] != ':')
        return malformed(framing, "each header must be one line: a name, a colon and the value");
    line[name_size] = '\0';

    char *value = line + name_size + 1;
    bool length = strcasecmp(line, "Content-Length") == 0;
    bool coding = strcasecmp(line, "Transfer-Encoding") == 0;

    value += strspn(value, " "); /* evhttp does not skip a tab here */
    for (size_t size = strlen(value); size && strchr(" \t", value[size - 1]);)
        value[--size] = '\0';
    if ((length || coding) && (framing->has_length || framing->chunked))
        return malformed(framing, "a request may have one Content-Length or one Transfer-Encoding");
    if (length && (!*value || value[strspn(value, DIGITS)]))
        return malformed(framing, "Content-Length must be a whole number");
    if (coding && (!framing->may_be_chunked || strcasecmp(value, "chunked") != 0))
        return malformed(framing, "Transfer-Encoding must be chunked, and needs HTTP/1.1");
    if (strcasecmp(line, "Expect") == 0 && strcasecmp(value, "100-continue") != 0)
        return refuse(framing, 417, "Expect must be 100-continue", 0);
    if (length)
        framing->body_size = strtoull(value, NULL, 10);
    framing->has_length |= length;
    framing->chunked |= coding;
    return true;
}

static bool expect_bytes(struct framing *framing, uint64_t size, uint64_t had,
                         const struct options *options)
{
    if (size > options->max_body - had)
        return refuse(framing, 413, "the body has too many bytes", options->max_body);
    framing->skip = size;
    framing->body_size = had + size;
    return true;
}

static bool end_headers(struct framing *framing, const struct options *options)
{
    if ((framing->body_size || framing->chunked) && !framing->may_have_body)
        return malformed(framing, "a request with this method may have no body");
    framing->part = framing->chunked ? CHUNK_SIZE : BODY;
    return expect_bytes(framing, framing->body_size, 0, options);
}

/* line still has its CR, which is not optional here. */
static bool take_chunk_line(struct framing *framing, const char *line, size_t size,
                            const struct options *options)
{
    size_t digits = strspn(line, DIGITS "abcdefABCDEF");

    if (digits + 1 != size || line[digits] != '\r' || (framing->part == CHUNK_SIZE) != (digits > 0))
        return malformed(framing, BAD_CHUNK);
    if (framing->part == CHUNK_END) {
        framing->part = CHUNK_SIZE;
        return true;
    }
    uint64_t bytes = strtoull(line, NULL, 16);

    framing->part = bytes ? CHUNK_END : TRAILERS;
    return expect_bytes(framing, bytes, framing->body_size, options);
}

static bool take_head_line(struct framing *framing, char *line, size_t size,
                           const struct options *options)
{
    framing->head_size += size + 1;
    if (size && line[size - 1] == '\r')
        line[--size] = '\0';
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)line[i] < ' ' && line[i] != '\t')
            return malformed(framing, "the request's headers have a control character");
    if (size)
        return framing->part == REQUEST_LINE ? take_request_line(framing, line)
                                             : take_header(framing, line);
    if (framing->part == HEADERS)
        return end_headers(framing, options);
    if (framing->part == TRAILERS)
        framing->part = WHOLE;
    else
        framing->head_size = 0; /* some clients send an empty line after a body */
    return true;
}

/* Sets *more if there was a whole line. */
static bool check_line(struct framing *framing, struct evbuffer *input,
                       const struct options *options, bool *more)
{
    bool in_chunks = framing->part == CHUNK_SIZE || framing->part == CHUNK_END;
    struct evbuffer_ptr start;

    evbuffer_ptr_set(input, &start, evbuffer_get_length(input) - framing->unchecked,
                     EVBUFFER_PTR_SET);
    ev_ssize_t end = evbuffer_search_eol(input, &start, NULL, EVBUFFER_EOL_LF).pos;
    size_t size = end < 0 ? framing->unchecked : (size_t)(end - start.pos);

    if (in_chunks && size >= MAX_CHUNK_LINE)
        return malformed(framing, BAD_CHUNK);
    if (!in_chunks && framing->head_size + size >= options->max_headers)
        return refuse(framing, 431, "the headers have too many bytes", options->max_headers);
    *more = end >= 0;
    if (!*more)
        return true;

    char *line = calloc(1, size + 1);

    if (!line)
        return refuse(framing, 503, "out of memory", 0);
    evbuffer_copyout_from(input, &start, line, size);
    framing->unchecked -= size + 1;

    bool taken = in_chunks ? take_chunk_line(framing, line, size, options)
                           : take_head_line(framing, line, size, options);

    free(line);
    if (taken && framing->part == REQUEST_LINE)
        evbuffer_drain(input, size + 1);
    return taken;
}

bool framing_check(struct framing *framing, struct evbuffer *input, const struct options *options)
{
    for (bool more = true; more;) {
        size_t skipped = framing->skip < framing->unchecked ? framing->skip : framing->unchecked;

        framing->skip -= skipped;
        framing->unchecked -= skipped;
        if (framing->part == BODY && !framing->skip)
            framing->part = WHOLE;
        more = framing->part != WHOLE && framing->unchecked;
        if (more && !check_line(framing, input, options, &more))
            return false;
    }
    return true;
}
