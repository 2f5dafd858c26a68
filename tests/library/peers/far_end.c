/* One end of a connection, in a process that a test drives by lines on its standard input.
 *
 *     far-end SILENCE_MS TRUSTED KEY
 *
 * Each callback prints a line. Host memory is unmapped at its release, so a late touch crashes. */
#include <evgpu/peer.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TAGS = 1024, STRIDE = 509 };

static struct evgpu *gpu;
static struct evgpu_device *dev;
static struct evgpu_peer *peer;
static struct evgpu_peer_opts opts = {.size = sizeof opts};
static struct transfer {
    evgpu_id id;
    unsigned char *memory;
    size_t size;
    bool sends;
} transfers[TAGS];

static const char *sentence(int status)
{
    return status ? evgpu_last_error(gpu) : "";
}

static void on_lost(int status, void *arg)
{
    (void)arg;
    printf("lost %d %s\n", status, sentence(status));
}

static void on_accepted(struct evgpu_peer *accepted, void *arg)
{
    (void)arg;
    evgpu_peer_on_lost(peer = accepted, on_lost, NULL);
    puts("accepted");
}

static void on_connected(int status, void *arg)
{
    (void)arg;
    if (!status)
        evgpu_peer_on_lost(peer, on_lost, NULL);
    printf("connected %d %s\n", status, sentence(status));
}

static unsigned char byte_at(const struct transfer *transfer, size_t place)
{
    return (unsigned char)(1 + (place / STRIDE + (size_t)(transfer - transfers)) % 255);
}

static void on_done(int status, void *arg)
{
    const struct transfer *transfer = arg;

    for (size_t i = 0; !status && !transfer->sends && i < transfer->size; i += STRIDE)
        if (transfer->memory[i] != byte_at(transfer, i))
            abort();
    printf("done-%td %d %s\n", transfer - transfers, status, sentence(status));
}

static void on_release(int status, void *arg)
{
    struct transfer *transfer = arg;

    (void)status;
    munmap(transfer->memory, transfer->size);
    printf("released-%td\n", transfer - transfers);
}

/* With an odd tag it goes through the device's memory. */
static void start(bool sends, size_t tag, size_t size)
{
    struct transfer *transfer = &transfers[tag];
    struct evgpu_chain *chain = evgpu_chain_new(dev);
    struct evgpu_buf *host = NULL;

    transfer->size = size;
    transfer->sends = sends;
    transfer->memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; sends && i < size; i += STRIDE)
        transfer->memory[i] = byte_at(transfer, i);
    evgpu_buf_wrap(dev, EVGPU_BUF_HOST, transfer->memory, size, on_release, transfer, &host);

    struct evgpu_buf *buf = tag % 2 ? evgpu_scratch(chain, EVGPU_BUF_DEVICE, size) : host;

    if (sends && buf != host)
        evgpu_copy(chain, buf, host);
    (sends ? evgpu_send : evgpu_receive)(chain, peer, tag, buf, NULL, 0);
    if (!sends && buf != host)
        evgpu_copy(chain, host, buf);
    evgpu_buf_unref(host);
    transfer->id = evgpu_submit(chain, on_done, transfer);
    if (transfer->id < 0)
        on_done((int)transfer->id, transfer);
}

static void listen_at(const char *address)
{
    struct evgpu_listener *listener;
    int status = evgpu_listen(dev, address, &opts, on_accepted, NULL, &listener);

    printf("listening %d %s\n", status,
           status ? sentence(status) : evgpu_listener_address(listener));
}

static void open_handle(const char *device)
{
    if (evgpu_new(NULL, &gpu) || evgpu_device_open(gpu, device, NULL, &dev))
        abort();
}

static void listen_in_child(const char *address)
{
    pid_t child = fork();

    if (child == 0) {
        evgpu_peer_free(peer); /* which must leave the parent's alone */
        evgpu_free(gpu);
        open_handle("cpu");
        listen_at(address);
        _exit(0);
    }
    waitpid(child, NULL, 0);
}

static void obey(char *line)
{
    const char *verb = strsep(&line, " "), *word = strsep(&line, " ");
    size_t number = word ? strtoul(word, NULL, 10) : 0;
    evgpu_id id;

    if (!word)
        word = "";
    if (strcmp(verb, "listen") == 0)
        listen_at(word);
    else if (strcmp(verb, "fork") == 0)
        listen_in_child(word);
    else if (strcmp(verb, "connect") == 0 &&
             (id = evgpu_connect(dev, word, &opts, &peer, on_connected, NULL)) < 0)
        on_connected((int)id, NULL);
    else if (line && (strcmp(verb, "send") == 0 || strcmp(verb, "receive") == 0))
        start(*verb == 's', number % TAGS, strtoul(line, NULL, 10));
    else if (strcmp(verb, "cancel") == 0)
        evgpu_cancel(gpu, transfers[number % TAGS].id);
    else if (strcmp(verb, "free") == 0)
        evgpu_peer_free(peer);
    else if (strcmp(verb, "become") == 0)
        printf("became %d\n", setuid((uid_t)number));
    else if (strcmp(verb, "ping") == 0)
        puts("pong");
    else if (strcmp(verb, "block") == 0)
        poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, -1);
    else if (strcmp(verb, "exit") == 0)
        _exit(0);
    if (strcmp(verb, "renew") == 0) {
        evgpu_free(gpu);
        peer = NULL;
        open_handle(NULL);
    }
}

int main(int argc, char **argv)
{
    char line[512];

    if (argc != 4)
        return 2;
    opts.silence_ms = (uint32_t)strtoul(argv[1], NULL, 10);
    opts.trusted_network = *argv[2] == '1';
    opts.key = argv[3];
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    open_handle(NULL);
    for (;;) {
        struct pollfd fds[] = {{STDIN_FILENO, POLLIN, 0}, {evgpu_fd(gpu), POLLIN, 0}};

        poll(fds, 2, -1);
        if (fds[1].revents)
            evgpu_dispatch(gpu);
        if (!fds[0].revents)
            continue;
        if (!fgets(line, sizeof line, stdin))
            break;
        line[strcspn(line, "\n")] = '\0';
        obey(line);
    }
    evgpu_free(gpu);
    return 0;
}
