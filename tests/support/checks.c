/* Running the loop, and the assertions that report the line of the test. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "harness.h"

/* Settling is over when the descriptor has been quiet for this many turns, or on a loop that
 * spins, after this long. Too short a time could only hide a fault, never invent one. */
enum { HANG_SECONDS = 40, QUIET_TURNS = 5, SETTLE_US = 20000 };

uint64_t now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

bool readable(int fd, int wait_ms)
{
    struct pollfd entry = {.fd = fd, .events = POLLIN};

    return poll(&entry, 1, wait_ms) == 1 && (entry.revents & POLLIN);
}

static bool dispatched(void)
{
    if (!readable(evgpu_fd(gpu), 1))
        return false;

    int callbacks = evgpu_dispatch(gpu);
    if (callbacks < 0)
        cr_assert_fail("evgpu_dispatch() gave %s", evgpu_strerror(callbacks));
    return true;
}

void turn(void)
{
    dispatched();
}

void hang_guard(uint64_t began, const char *what, const char *file, int line)
{
    const char *seconds = getenv("EVGPU_HANG_SECONDS");

    if (now_us() - began > (seconds ? strtoull(seconds, NULL, 10) : HANG_SECONDS) * 1000000)
        cr_assert_fail("%s:%d: waited in vain for %s", file, line, what);
}

/* A long backlog is no hang while it moves. */
void drain(void)
{
    for (size_t left; (left = evgpu_pending(gpu)) > 0;)
        RUN_UNTIL(evgpu_pending(gpu) < left);
}

void settle(void)
{
    uint64_t began = now_us();

    for (int quiet = 0; quiet < QUIET_TURNS && now_us() - began < SETTLE_US;)
        quiet = dispatched() ? 0 : quiet + 1;
}

void ends_with_at(struct outcome *outcome, int status, const char *file, int line)
{
    for (uint64_t began = now_us(); outcome->calls == 0; turn())
        hang_guard(began, "the callback", file, line);
    if (outcome->status != status)
        cr_assert_fail("%s:%d: ended with %d (%s), not %d (%s): %s", file, line, outcome->status,
                       evgpu_strerror(outcome->status), status, evgpu_strerror(status),
                       outcome->sentence);
}

void still_waits_at(const struct outcome *outcome, const char *what, const char *file, int line)
{
    settle();
    if (outcome->calls != 0)
        cr_assert_fail("%s:%d: %s has ended, with %d", file, line, what, outcome->status);
}

void mentions_at(const char *sentence, const char *words, const char *file, int line)
{
    for (const char *next = words; *next; next += *next == '|') {
        int length = (int)strcspn(next, "|");
        char word[128];

        (void)snprintf(word, sizeof(word), "%.*s", length, next);
        if (strcasestr(sentence, word))
            return;
        next += length;
    }
    cr_expect_fail("%s:%d: \"%s\" does not mention \"%s\"", file, line, sentence, words);
}

void gives_at(int64_t got, int status, const char *words, const char *what, const char *file,
              int line)
{
    if (got != status)
        cr_assert_fail("%s:%d: %s gave %lld (%s), not %d (%s): %s", file, line, what,
                       (long long)got, got < 0 ? evgpu_strerror((int)got) : "no error", status,
                       evgpu_strerror(status), evgpu_last_error(gpu));
    if (*words)
        mentions_at(evgpu_last_error(gpu), words, file, line);
}

void holds_at(struct evgpu_buf *buf, uint32_t value, const char *what, const char *file, int line)
{
    size_t size = evgpu_buf_size(buf);
    struct evgpu_buf *copy = evgpu_buf_data(buf) ? NULL : host_words(size, ~value);

    if (copy)
        ends_with_at(submit(step_copy(chain_new(), copy, buf)), 0, file, line);

    const uint32_t *words = evgpu_buf_data(copy ? copy : buf);
    for (size_t i = 0; i < size / sizeof(*words); i++) {
        if (words[i] != value)
            cr_assert_fail("%s:%d: word %zu of %s is %#x, not %#x", file, line, i, what, words[i],
                           value);
    }
    if (copy)
        drop(copy);
}
