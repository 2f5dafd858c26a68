/* A peer's address, against a regular expression; and the bytes on its control socket, against a
 * plain walk over the frames. */
#include "fuzz.h"

#include "ucx/address.h"
#include "ucx/control.h"

#include <regex.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

static int check_address(const uint8_t *input, size_t size)
{
    static regex_t grammar;
    const char *text = as_text(input, size);
    regmatch_t part[5];
    struct address parsed;

    if (!grammar.re_nsub)
        CHECK(regcomp(&grammar, "^(\\[(.*)\\]|[^:]*):([0-9]{1,5})[ \t\r\n]*$", REG_EXTENDED) == 0);

    const char *start = text + strspn(text, " \t\r\n");
    bool valid = regexec(&grammar, start, 5, part, 0) == 0 && !strstr(start, "://");
    regmatch_t host = valid ? part[part[2].rm_so >= 0 ? 2 : 1] : (regmatch_t){0};
    size_t length = (size_t)(host.rm_eo - host.rm_so);

    /* Where both readings fit, POSIX does not say which is taken. */
    if (length >= 2 && part[2].rm_so < 0 && *start == '[' && start[length - 1] == ']') {
        host.rm_so++;
        length -= 2;
    }
    valid = length >= 1 && length <= 255 && strtol(start + part[3].rm_so, NULL, 10) <= 65535;
    CHECK(!evg_address_parse(text, &parsed) == valid);
    if (valid) {
        CHECK(strlen(parsed.host) == length &&
              memcmp(parsed.host, start + host.rm_so, length) == 0);
        CHECK(strtol(parsed.port, NULL, 10) == strtol(start + part[3].rm_so, NULL, 10));
    }
    return valid;
}

static struct sample address_sample(size_t index)
{
    const struct sample samples[] = {TEXT_SAMPLE("127.0.0.1:0"),
                                     TEXT_SAMPLE("[fe80::1%lo]:65535"),
                                     TEXT_SAMPLE(" localhost:7000\r\n"),
                                     {0}};

    return samples[index];
}

const struct target address_target = {"peer-address", check_address, address_sample, 5};

/* ---- The handshake ---- */

/* An input is these flags, how many bytes arrive at a time, and then the bytes. */
enum { LISTENS = 1, KNOWS_KEY = 2, PADDED = 4 };
enum { HELLO_END = 8 + 40, PROOF_END = HELLO_END + 8 + 32, PADDING = 2100 };

struct reading {
    unsigned proofs, addresses, heartbeats;
    enum control_news end;
};

static uint32_t word_at(const uint8_t *bytes)
{
    return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

static struct reading walk(const uint8_t *bytes, size_t size, bool knows_key)
{
    struct reading found = {.end = CONTROL_FAILED};

    if (size < PROOF_END || memcmp(bytes, "evg1\x28\0\0\0\1\0\0\0", 12) != 0 ||
        memcmp(bytes + HELLO_END, "\1\0\0\0\x20\0\0\0", 8) != 0 || !knows_key)
        return found;
    found.proofs = 1;
    for (size_t at = PROOF_END; size - at >= 8;) {
        uint32_t type = word_at(bytes + at), length = word_at(bytes + at + 4);

        if (length > size - at - 8)
            break;
        if (type == 4 && !length) {
            found.heartbeats++;
        } else if (type == 3 && length && !found.addresses) {
            found.addresses++;
        } else {
            found.end = type == 5 && length == 8 + 256 * 8 ? CONTROL_GOODBYE : CONTROL_FAILED;
            break;
        }
        at += 8 + length;
    }
    return found;
}

static void put_proof(uint8_t *bytes, const uint8_t *its_hello, bool it_listens,
                      const struct terms *terms)
{
    uint8_t text[40 + 40 + 4] = {[80] = !it_listens};

    memcpy(text + (it_listens ? 40 : 0), its_hello + 8, 40);
    memcpy(text + (it_listens ? 0 : 40), bytes + 8, 40);
    crypto_auth(bytes + HELLO_END + 8, text, sizeof text, terms->key);
}

static struct reading feed(struct control *control, int fd, const uint8_t *bytes, size_t size,
                           size_t step)
{
    struct reading found = {0};

    for (size_t sent = 0;;) {
        found.end = evg_control_read(control);
        found.heartbeats += found.end == CONTROL_HEARD && found.proofs;
        found.proofs += found.end == CONTROL_PROVEN;
        found.addresses += found.end == CONTROL_ADDRESS;
        if (found.end == CONTROL_FAILED || found.end == CONTROL_GOODBYE)
            return found;
        if (found.end != CONTROL_NOTHING)
            continue;

        size_t part = min_u64(sent < PROOF_END + 32 ? step : size, size - sent);

        CHECK(part ? write(fd, bytes + sent, part) == (ssize_t)part : shutdown(fd, SHUT_WR) == 0);
        sent += part;
    }
}

static int check_handshake(const uint8_t *input, size_t size)
{
    const struct terms terms = {.key = "a key", .silence_ms = 1, .trusted_network = true};
    uint8_t bytes[MAX_INPUT + PADDING] = {0}, answer[256];
    struct control control;
    int ends[2];

    if (size < 2)
        return 0;
    memcpy(bytes, input + 2, size - 2);
    size = size - 2 + (*input & PADDED ? PADDING : 0);
    CHECK(sodium_init() >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    evg_control_open(&control, ends[0], *input & LISTENS, &terms);
    CHECK(read(ends[1], answer, sizeof answer) == HELLO_END);
    if (*input & KNOWS_KEY)
        put_proof(bytes, answer, *input & LISTENS, &terms);

    struct reading expected = walk(bytes, size, *input & KNOWS_KEY);
    struct reading found = feed(&control, ends[1], bytes, size, 1 + input[1]);

    CHECK(memcmp(&found, &expected, sizeof found) == 0);
    /* A listener gives a stranger a refusal at most. */
    CHECK(!(*input & LISTENS) || found.proofs || read(ends[1], answer, sizeof answer) <= 8);
    evg_control_close(&control);
    close(ends[1]);
    return (int)found.proofs;
}

static struct sample handshake_sample(size_t index)
{
#define THIRTY_TWO "0123456789abcdef0123456789abcdef"
#define HANDSHAKE "evg1\x28\0\0\0\1\0\0\0\x10\x27\0\0" THIRTY_TWO "\1\0\0\0\x20\0\0\0" THIRTY_TWO
    const struct sample samples[] = {
        TEXT_SAMPLE("\3\xff" HANDSHAKE "\3\0\0\0\2\0\0\0xy\4\0\0\0\0\0\0\0"),
        TEXT_SAMPLE("\6\x0a" HANDSHAKE "\4\0\0\0\0\0\0\0\5\0\0\0\x08\x08\0\0"),
        TEXT_SAMPLE("\1\x40" HANDSHAKE),
        {0}};

    return samples[index];
}

const struct target handshake_target = {"peer-handshake", check_handshake, handshake_sample, 10};
