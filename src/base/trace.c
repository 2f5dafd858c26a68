/* Collects trace events on the loop and writes them as JSON on a worker. Only the worker writes:
 * it blocks SIGPIPE and SIGXFSZ, which on the caller's thread would kill the process. */
#include "base/trace.h"

#include "base/clock.h"
#include "base/workers.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define RING_SIZE 16384
#define TRACK_RESERVE 512 /* entries that spans leave free, so that no track goes unnamed */
#define WRITE_DELAY (50 * MILLISECOND)
#define LONGEST_LINE (12 * TRACE_TEXT + 256)
#define MAX_FILES 1000

struct event {
    uint64_t start, end; /* both 0: names the track */
    uint32_t track;
    char name[TRACE_TEXT], label[TRACE_TEXT];
};

struct trace {
    struct workers writer;
    struct job write, finish;
    int fd, pid;
    uint32_t tracks;        /* loop */
    uint64_t dropped;       /* loop; the writer reads it once the loop is closing the trace */
    _Atomic uint64_t added; /* the loop stores it after an event, for the writer to read that */
    _Atomic uint64_t
        taken; /* the writer stores it after reading, for the loop to reuse the entry */
    atomic_bool write_asked; /* the loop sets it after added; the writer clears it before reading */
    bool failed;             /* writer */
    size_t text_size;        /* writer */
    char text[64 * KIB];
    struct event ring[RING_SIZE];
};

/* The length of the well-formed UTF-8 sequence of two or more bytes at text, or 0. */
static size_t sequence_length(const unsigned char *text)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    uint32_t code = text[0] & (0x7fU >> length);

    if (text[0] < 0xc0 || text[0] > 0xf4)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    return code < least[length] || code > 0x10ffff || code >> 11 == 0x1b ? 0 : length;
}

void evg_json_escape(char *out, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t length = *at < 0x80 ? 1 : sequence_length(at);

        if (!length || *at < 0x20 || *at == '"' || *at == '\\') {
            out += snprintf(out, 7, "\\u%04x", length ? *at : 0xfffdU);
            at++;
        } else {
            memcpy(out, at, length);
            out += length;
            at += length;
        }
    }
    *out = '\0';
}

/* After an error all the rest is dropped, since text that followed a gap would not be JSON. */
static void write_text(struct trace *trace)
{
    for (size_t done = 0; done < trace->text_size && !trace->failed;) {
        ssize_t part = write(trace->fd, trace->text + done, trace->text_size - done);

        if (part > 0)
            done += (size_t)part;
        else
            trace->failed = part == 0 || errno != EINTR;
    }
    trace->text_size = 0;
}

/* At most LONGEST_LINE bytes. */
PRINTF_LIKE(2, 3) static void add_text(struct trace *trace, const char *format, ...)
{
    va_list args;

    if (trace->text_size + LONGEST_LINE > sizeof trace->text)
        write_text(trace);
    va_start(args, format);
    trace->text_size +=
        (size_t)vsnprintf(trace->text + trace->text_size, LONGEST_LINE, format, args);
    va_end(args);
}

static void add_time(struct trace *trace, const char *key, uint64_t time)
{
    add_text(trace, ",\"%s\":%" PRIu64 ".%03" PRIu64, key, time / 1000, time % 1000);
}

static void format_event(struct trace *trace, const struct event *event, uint64_t number)
{
    char name[6 * TRACE_TEXT], label[6 * TRACE_TEXT];

    evg_json_escape(name, event->name);
    evg_json_escape(label, event->label);
    if (!event->end) {
        add_text(trace,
                 ",\n{\"ph\":\"M\",\"pid\":%d,\"tid\":%" PRIu32
                 ",\"name\":\"thread_name\",\"args\":{\"name\":\"%s\"}}",
                 trace->pid, event->track, name);
        return;
    }

    bool overlaps = event->track == TRACE_ANY_TRACK;

    for (const char *phase = overlaps ? "be" : "X"; *phase; phase++) {
        add_text(trace, ",\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%" PRIu32, *phase, trace->pid,
                 event->track);
        add_time(trace, "ts", *phase == 'e' ? event->end : event->start);
        if (overlaps)
            add_text(trace, ",\"cat\":\"worker\",\"id\":%" PRIu64, number);
        else
            add_time(trace, "dur", event->end - event->start);
        add_text(trace, ",\"name\":\"%s\",\"args\":{\"label\":\"%s\"}}", name, label);
    }
}

static void write_events(struct job *job)
{
    struct trace *trace = CONTAINER_OF(job, struct trace, write);
    uint64_t taken = atomic_load(&trace->taken);

    atomic_store(&trace->write_asked, false);
    while (taken != atomic_load(&trace->added)) {
        format_event(trace, &trace->ring[taken % RING_SIZE], taken);
        atomic_store_explicit(&trace->taken, ++taken, memory_order_release);
    }
    write_text(trace);
}

static void write_ending(struct job *job)
{
    struct trace *trace = CONTAINER_OF(job, struct trace, finish);

    add_text(trace,
             ",\n{\"ph\":\"M\",\"pid\":%d,\"name\":\"dropped_events\",\"args\":{\"count\":%" PRIu64
             "}}]\n",
             trace->pid, trace->dropped);
    write_text(trace);
}

static void copy_text(char *to, const char *text)
{
    size_t length = strnlen(text, TRACE_TEXT - 1);

    memcpy(to, text, length);
    to[length] = '\0';
}

void evg_trace_span(struct trace *trace, uint32_t track, const char *name, const char *label,
                    uint64_t start, uint64_t end)
{
    uint64_t added = atomic_load_explicit(&trace->added, memory_order_relaxed);
    uint64_t queued = added - atomic_load_explicit(&trace->taken, memory_order_acquire);
    struct event *event = &trace->ring[added % RING_SIZE];

    if (queued >= (end ? RING_SIZE - TRACK_RESERVE : RING_SIZE)) {
        trace->dropped++;
        return;
    }
    event->start = start;
    event->end = end;
    event->track = track;
    copy_text(event->name, name);
    copy_text(event->label, label ? label : "");
    atomic_store(&trace->added, added + 1);
    if (queued == RING_SIZE / 4)
        evg_workers_post(&trace->writer, &trace->write, 0);
    else if (!atomic_load(&trace->write_asked) && !atomic_exchange(&trace->write_asked, true))
        evg_workers_post(&trace->writer, &trace->write, clock_now() + WRITE_DELAY);
}

uint32_t evg_trace_track(struct trace *trace, const char *name)
{
    evg_trace_span(trace, ++trace->tracks, name, NULL, 0, 0);
    return trace->tracks;
}

/* The lock marks a file as taken, by this process or another. -1 with errno set on failure. */
static int open_free_file(const char *path)
{
    size_t stem = strlen(path);

    if (stem > 5 && strcmp(path + stem - 5, ".json") == 0)
        stem -= 5;
    for (int n = 0; n < MAX_FILES; n++) {
        char numbered[PATH_MAX + 16];
        struct stat about;

        (void)snprintf(numbered, sizeof numbered, "%.*s.%d%s", (int)stem, path, n, path + stem);

        int fd = open(n ? numbered : path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);

        if (fd < 0 || fstat(fd, &about) != 0 || !S_ISREG(about.st_mode))
            return fd;
        if ((flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) && ftruncate(fd, 0) == 0)
            return fd;
        close(fd);
    }
    errno = EBUSY;
    return -1;
}

static void destroy(struct trace *trace)
{
    evg_workers_stop(&trace->writer);
    close(trace->fd);
    free(trace);
}

int evg_trace_open(const char *path, struct trace **out, struct why *why)
{
    struct trace *trace = calloc(1, sizeof *trace);

    if (!trace)
        return evg_fail(why, EVGPU_ENOMEM, "no memory for the trace");
    trace->fd = open_free_file(path);
    if (trace->fd < 0) {
        evg_fail(why, EVGPU_EINVAL, "EVGPU_TRACE: cannot write \"%s\": %m", path);
        free(trace);
        return EVGPU_EINVAL;
    }
    trace->pid = getpid();
    trace->write.run = write_events;
    trace->finish.run = write_ending;
    add_text(trace,
             "[{\"ph\":\"M\",\"pid\":%d,\"name\":\"process_name\",\"args\":{\"name\":\"evgpu\"}}",
             trace->pid);
    evg_workers_init(&trace->writer, "evgpu-trace", 1);

    int error = evg_workers_start(&trace->writer);

    if (error) {
        destroy(trace);
        return evg_fail_system(why, "cannot start the trace's thread", error);
    }
    *out = trace;
    return 0;
}

void evg_trace_close(struct trace *trace)
{
    evg_workers_flush(&trace->writer);
    evg_workers_post(&trace->writer, &trace->finish, 0);
    destroy(trace);
}
