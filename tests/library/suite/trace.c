/* EVGPU_TRACE, whose files are read back with a strict JSON parser. */
#include "config.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common.h"

#ifdef HAVE_JANSSON
#include <jansson.h>

static char folder[] = "trace-XXXXXX";

static const char *path_of(const char *name)
{
    static char path[64];

    (void)snprintf(path, sizeof(path), "%s/%s", folder, name);
    return path;
}

static void start_tracing(void)
{
    cr_assert_not_null(mkdtemp(folder));
    setenv("EVGPU_TRACE", path_of("t.json"), 1);
    fixture_open(NULL, NULL);
}

/* Also removes the file, and the folder with the last one. */
static json_t *events_in(const char *name)
{
    json_error_t error;
    json_t *events = json_load_file(path_of(name), JSON_REJECT_DUPLICATES, &error), *event;
    size_t i;

    unlink(path_of(name));
    rmdir(folder);
    cr_assert(json_is_array(events), "line %d: %s", error.line, error.text);
    json_array_foreach (events, i, event) {
        const char *phase = json_string_value(json_object_get(event, "ph"));

        cr_assert(phase && json_is_string(json_object_get(event, "name")));
        cr_assert(json_is_integer(json_object_get(event, "pid")));
        if (strcmp(phase, "X") == 0) {
            cr_assert(json_is_number(json_object_get(event, "ts")));
            cr_assert(json_is_number(json_object_get(event, "dur")));
            cr_assert_geq(json_number_value(json_object_get(event, "dur")), 0);
        }
    }
    return events;
}

static bool has_text(json_t *value, const char *text)
{
    const char *key;
    json_t *member;

    json_object_foreach (value, key, member) {
        if (has_text(member, text))
            return true;
    }
    return json_is_string(value) && strstr(json_string_value(value), text);
}

/* The first event of that phase with both texts. */
static json_t *find(json_t *events, const char *phase, const char *text, const char *more)
{
    json_t *event;
    size_t i;

    json_array_foreach (events, i, event) {
        if (has_text(json_object_get(event, "ph"), phase) && has_text(event, text) &&
            has_text(event, more))
            return event;
    }
    return NULL;
}

static bool on_one_track(json_t *a, json_t *b)
{
    return json_equal(json_object_get(a, "pid"), json_object_get(b, "pid")) &&
           json_equal(json_object_get(a, "tid"), json_object_get(b, "tid"));
}

static bool track_is_named(json_t *events, json_t *span)
{
    json_t *event;
    size_t i;

    json_array_foreach (events, i, event) {
        if (has_text(event, "thread_name") && on_one_track(event, span))
            return true;
    }
    return false;
}

static void run_labelled(struct evgpu_chain *chain, const char *label)
{
    evgpu_chain_set_label(chain, label);
    run(chain);
}

TEST_BARE(trace, has_a_named_track_for_each_stream_and_for_the_loop_s_callbacks)
{
    start_tracing();
    struct evgpu_buf *x = device_buf(MIB), *h = host_words(MIB, 0);
    struct evgpu_chain *sleeper = chain_on(0);
    double kernel_time = on_other_opencl() ? 0 : 2970; /* its kernels cannot sleep */

    test_launch_sleep(sleeper, module(), 3000);
    run_labelled(sleeper, "alpha");
    run_labelled(step_empty(chain_on(0)), "beta");
    run_labelled(step_copy(step_empty(step_copy(chain_on(1), x, h)), h, x), "gamma");
    run_labelled(step_host_write(step_return(chain_new(), 0), h, 1, NULL), "delta");
    free_handle();

    json_t *events = events_in("t.json");
    json_t *spans[] = {find(events, "X", "alpha", "test_sleep"), find(events, "X", "gamma", "done"),
                       find(events, "X", "gamma", "test_empty"),
                       find(events, "X", "gamma", "upload")};
    for (size_t i = 0; i < COUNT(spans); i++) {
        cr_assert_not_null(spans[i], "span %zu is missing", i);
        cr_assert(track_is_named(events, spans[i]), "span %zu", i);
        for (size_t j = 0; j < i; j++)
            cr_assert_not(on_one_track(spans[i], spans[j]), "spans %zu and %zu", i, j);
    }
    cr_assert(on_one_track(spans[0], find(events, "X", "beta", "test_empty")));
    cr_assert(on_one_track(spans[1], find(events, "X", "delta", "call")));
    cr_assert_geq(json_number_value(json_object_get(spans[0], "dur")), kernel_time);
    json_decref(events);
}

static double time_of(json_t *event)
{
    return json_number_value(json_object_get(event, "ts"));
}

TEST_BARE(trace, shows_offloads_that_overlap)
{
    const char *const labels[] = {"alpha", "beta"};
    struct gate *gates[2];
    struct outcome *done[2];
    json_t *begins[2], *ends[2];

    start_tracing();
    for (size_t i = 0; i < 2; i++) {
        struct evgpu_chain *chain = step_host_gate(chain_new(), gates[i] = gate_new());

        evgpu_chain_set_label(chain, labels[i]);
        done[i] = submit(chain);
        reach(gates[i]);
    }
    for (size_t i = 0; i < 2; i++) {
        gate_open(gates[i]);
        succeeds(done[i]);
    }
    free_handle();

    json_t *events = events_in("t.json");
    for (size_t i = 0; i < 2; i++) {
        begins[i] = find(events, "b", labels[i], "offload");
        ends[i] = find(events, "e", labels[i], "offload");
        cr_assert(json_equal(json_object_get(begins[i], "id"), json_object_get(ends[i], "id")));
    }
    cr_assert_not(json_equal(json_object_get(begins[0], "id"), json_object_get(begins[1], "id")));
    cr_assert_lt(time_of(begins[0]), time_of(begins[1]));
    cr_assert_lt(time_of(begins[1]), time_of(ends[0]));
    cr_assert_lt(time_of(ends[0]), time_of(ends[1]));
    json_decref(events);
}

TEST_BARE(trace, keeps_any_label_as_text)
{
    const char *const kept[] = {"a\"},{\"ph\":\"X", "back\\slash\\", "%s%n%999d",
                                "\1\b\t\n\r\37\177", "\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80"};
    const char *const not_utf8[] = {"\xff\xfe",     "cut \xe2\x82",     "\xc0\x80",
                                    "\xed\xa0\x80", "\xf4\x90\x80\x80", "\x80",
                                    "\xe0\x80\x80", "\xf0\x80\x80\x80"};
    char longest[64] = {0};

    start_tracing();
    for (size_t i = 0; i < COUNT(kept); i++)
        run_labelled(step_empty(chain_new()), kept[i]);
    for (size_t i = 0; i < COUNT(not_utf8); i++)
        run_labelled(step_empty(chain_new()), not_utf8[i]);
    run_labelled(step_empty(chain_new()), memset(longest, '\2', 63));
    free_handle();

    json_t *events = events_in("t.json");
    for (size_t i = 0; i < COUNT(kept); i++)
        cr_assert_not_null(find(events, "X", kept[i], ""), "label %zu", i);
    cr_assert_not_null(find(events, "X", longest, ""));
    cr_assert_not_null(find(events, "X", "cut ", ""));
    json_decref(events);
}

TEST_BARE(trace, stays_valid_through_a_flood_of_chains_that_fail_and_are_cancelled)
{
    struct tally tally = {0};

    start_tracing();
    for (size_t i = 0; i < rounds(3000, 100000); i++) {
        evgpu_id id = submit_counted(step_return(step_empty(chain_new()), i % 3 == 0), &tally);

        if (i % 5 == 0)
            evgpu_cancel(gpu, id);
    }
    RUN_UNTIL(tally.calls > 2500);
    free_handle();

    json_t *events = events_in("t.json");
    cr_assert_gt(json_array_size(events), 1000);
    json_decref(events);
}

TEST_BARE(trace, a_second_live_handle_writes_a_file_of_its_own)
{
    struct evgpu *second;

    start_tracing();
    gives(evgpu_new(NULL, &second), 0);
    run_labelled(step_empty(chain_new()), "alpha");
    evgpu_free(second);
    free_handle();

    json_t *first_events = events_in("t.json"), *second_events = events_in("t.1.json");
    cr_assert_not_null(find(first_events, "X", "alpha", ""));
    cr_assert_null(find(second_events, "X", "alpha", ""));
    json_decref(first_events);
    json_decref(second_events);
}

#else

TEST_BARE(trace, is_valid_json)
{
    skip_unless(false, "jansson was not found");
}

#endif

TEST_BARE(trace, a_file_that_cannot_be_made_fails_evgpu_new_and_is_named)
{
    setenv("EVGPU_TRACE", "no-such-folder/t.json", 1);
    fails(evgpu_new(NULL, &gpu), EVGPU_EINVAL, "no-such-folder/t.json");
    setenv("EVGPU_TRACE", "", 1);
    gives(evgpu_new(NULL, &gpu), 0);
}

TEST_BARE(trace, a_full_disk_stops_no_work)
{
    struct tally tally = {0};

    setenv("EVGPU_TRACE", "/dev/full", 1);
    fixture_open(NULL, NULL);
    for (int i = 0; i < 2000; i++)
        submit_counted(step_empty(chain_new()), &tally);
    drain();
    cr_assert(tally.calls == 2000 && tally.failures == 0);
}

static void trace_to(int fd)
{
    char path[32];

    (void)snprintf(path, sizeof(path), "/dev/fd/%d", fd);
    setenv("EVGPU_TRACE", path, 1);
    gives(evgpu_new(NULL, &gpu), 0);
}

/* With the signal left to kill the process, as it is by default. */
static void survives(int signal_number)
{
    sigset_t pending;

    (void)signal(signal_number, SIG_DFL);
    for (int i = 0; i < 100; i++)
        succeeds(when_idle());
    free_handle();
    sigpending(&pending);
    cr_assert_not(sigismember(&pending, signal_number));
}

TEST_BARE(trace, a_pipe_whose_reader_has_gone_raises_no_signal)
{
    int ends[2];

    cr_assert_eq(pipe(ends), 0);
    trace_to(ends[1]);
    close(ends[0]);
    close(ends[1]);
    survives(SIGPIPE);
}

TEST_BARE(trace, nor_does_a_file_at_the_limit_on_its_size)
{
    FILE *file = tmpfile();
    struct rlimit before;

    trace_to(fileno(file));
    getrlimit(RLIMIT_FSIZE, &before);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max}), 0);
    survives(SIGXFSZ);
    setrlimit(RLIMIT_FSIZE, &before);
    cr_assert_eq(lseek(fileno(file), 0, SEEK_END), 1000);
    (void)fclose(file);
}
