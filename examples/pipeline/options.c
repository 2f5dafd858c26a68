/* Reads and checks the pipeline's command line. */
#include "options.h"

#include "size.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CHUNK ((size_t)256 << 20)

static const char usage[] =
    "Usage: pipeline --key HEX --iv HEX [OPTION...] [INPUT [OUTPUT]]\n"
    "Streams INPUT through ChaCha20 on a device, as `openssl enc -chacha20 -K HEX -iv HEX` does.\n"
    "A missing file name, or -, means standard input or output.\n"
    "\n"
    "  --key HEX      64 hexadecimal digits\n"
    "  --iv HEX       32 hexadecimal digits: the block counter, low byte first, then the nonce\n"
    "  --chunk SIZE   bytes of one buffer: a multiple of 64, up to 256M (default 1M)\n"
    "  --depth N      buffers in the ring: 1 to 64 (default 6)\n"
    "  --device NAME  cpu, cuda[:N] or opencl[:N] (default: $EVGPU_DEVICE, a GPU, the CPU)\n"
    "\n"
    "Another pipeline, with the same --chunk, may take the place of either file name:\n"
    "  --from HOST:PORT   listen there, and take the input from the first that connects\n"
    "  --to HOST:PORT     connect to one that listens there, and give it the output\n"
    "  --trusted-network  it may be on another machine; both need the same $PIPELINE_PEER_KEY\n"
    "  --plain            pass the bytes on as they are, with no --key and no --iv\n"
    "\n" SIZE_HELP "\n";

static _Noreturn void refuse(const char *cause)
{
    if (cause)
        fprintf(stderr, "pipeline: %s\n", cause);
    fputs("Try 'pipeline --help'.\n", stderr);
    exit(2);
}

/* ChaCha20 reads its key and nonce as little-endian words. */
static bool parse_words(const char *hex, uint32_t *words, size_t count)
{
    if (!hex || strlen(hex) != 8 * count || strspn(hex, "0123456789abcdefABCDEF") != 8 * count)
        return false;
    for (size_t i = 0; i < 4 * count; i++) {
        const char pair[] = {hex[2 * i], hex[2 * i + 1], '\0'};

        words[i / 4] |= (uint32_t)strtoul(pair, NULL, 16) << (8 * (i % 4));
    }
    return true;
}

/* 0 unless text is a decimal number from 1 to most. */
static size_t parse_number(const char *text, size_t most)
{
    unsigned long long number = strtoull(text, NULL, 10);

    return text[strspn(text, "0123456789")] == '\0' && number <= most ? (size_t)number : 0;
}

/* 0 unless text is a size from 1 to MAX_CHUNK. */
static size_t parse_chunk(const char *text)
{
    uint64_t size;
    const char *flaw = parse_size(text, &size);

    if (flaw) {
        fprintf(stderr, "pipeline: --chunk needs a size, and \"%s\" %s\n", text, flaw);
        refuse(NULL);
    }
    return size <= MAX_CHUNK ? (size_t)size : 0;
}

void options_parse(struct options *options, int argc, char **argv)
{
    static const struct option known[] = {
        {"key", required_argument, NULL, 'k'},
        {"iv", required_argument, NULL, 'i'},
        {"chunk", required_argument, NULL, 'c'},
        {"depth", required_argument, NULL, 'n'},
        {"device", required_argument, NULL, 'd'},
        {"from", required_argument, NULL, 'f'},
        {"to", required_argument, NULL, 't'},
        {"trusted-network", no_argument, NULL, 'T'},
        {"plain", no_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},
        {NULL, 0, NULL, 0},
    };
    const char *key = NULL, *iv = NULL;
    int option;

    *options = (struct options){.chunk = (size_t)1 << 20, .depth = 6};
    while ((option = getopt_long(argc, argv, "h", known, NULL)) != -1) {
        switch (option) {
        case 'k':
            key = optarg;
            break;
        case 'i':
            iv = optarg;
            break;
        case 'c':
            options->chunk = parse_chunk(optarg);
            break;
        case 'n':
            options->depth = parse_number(optarg, MAX_DEPTH);
            break;
        case 'd':
            options->device = optarg;
            break;
        case 'f':
            options->from = optarg;
            break;
        case 't':
            options->to = optarg;
            break;
        case 'T':
            options->peer_key = getenv("PIPELINE_PEER_KEY");
            if (!options->peer_key || !*options->peer_key)
                refuse("--trusted-network needs a key in $PIPELINE_PEER_KEY");
            break;
        case 'p':
            options->plain = true;
            break;
        case 'h':
            fputs(usage, stdout);
            exit(0);
        default:
            refuse(NULL);
        }
    }
    if (options->plain && (key || iv))
        refuse("--plain takes no --key and no --iv");
    if (!options->plain && !parse_words(key, options->key, 8))
        refuse("--key needs 64 hexadecimal digits");
    if (!options->plain && !parse_words(iv, options->iv, 4))
        refuse("--iv needs 32 hexadecimal digits");
    if (options->chunk == 0 || options->chunk % 64 != 0)
        refuse("--chunk needs a multiple of 64, from 64 to 256M");
    if (options->depth == 0)
        refuse("--depth needs a number from 1 to 64");
    if (!options->from && optind < argc)
        options->input = argv[optind++];
    if (!options->to && optind < argc)
        options->output = argv[optind++];
    if (optind < argc)
        refuse(options->from || options->to ? "--from and --to each take the place of a file name"
                                            : "more than two file names");
}
